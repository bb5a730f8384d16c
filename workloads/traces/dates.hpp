#pragma once

#include <optional>
#include <string>

#include "workloads/traces/format.hpp"

namespace mla {

// A date with a time of day, as it was written.
struct WrittenDate {
  int year = 0;
  int month = 0;
  int day = 0;
  double seconds = 0;       // from that day's midnight in UTC
  bool either_way = false;  // as in 01/02/2024; `day` is then the first number

  // Seconds from 2000 on, which keeps tenths of microseconds. Nothing for a day that does not exist.
  std::optional<double> moment_s(DateOrder order) const;
};

// Reads 2024-01-31, 2024/01/31, 31.01.2024, 31/01/2024, 1/31/2024, 31 Jan 2024 and Jan 31, 2024, each with
// a time like 18:15, 6:15:46.5 PM or T18:15:46+01:00.
std::optional<WrittenDate> parse_date(std::string text);

}  // namespace mla
