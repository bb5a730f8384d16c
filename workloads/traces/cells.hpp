// The meaning of a trace's cells. Refusals name the column, and leave the place to the caller.
#pragma once

#include "workloads/traces/dates.hpp"
#include "workloads/traces/rows.hpp"

namespace mla {

inline constexpr int32_t kMostRequestTokens = 1 << 28;

int32_t tokens_in(const Rows& rows, Column column);
uint8_t priority_in(const Rows& rows);

// Replaces `blocks` with a key for each listed block that stands for it and all before it.
void blocks_in(const Rows& rows, std::vector<uint64_t>& blocks);

// A row has shown that the dates before it, which were read day first, have the month first.
struct MonthComesFirst {};

// Reads the time column. What one row leaves open, others may settle.
class ArrivalTimes {
 public:
  ArrivalTimes(const Rows& rows, const TraceFormat& format)
      : rows_(rows), unit_(format.time_unit), order_(format.date_order) {}

  // In seconds from any origin. Throws MonthComesFirst if `order_matters` and earlier results were wrong.
  double read(int64_t line, bool order_matters = true);

  // Leaves the unit open if only the names of the columns made it Mooncake's.
  void doubt_mooncake(int64_t line, const std::string& evidence);

  // Refuses what no row has settled.
  void check_settled() const;
  bool are_dates() const { return are_dates_.value_or(false); }
  TimeUnit unit() const { return unit_.value_or(TimeUnit::kS); }

 private:
  std::optional<double> number(int64_t line);
  TimeUnit guess_unit(double first, int64_t line);
  double moment_of(const WrittenDate& date, int64_t line, bool order_matters);

  const Rows& rows_;
  std::optional<TimeUnit> unit_;
  std::optional<DateOrder> order_;
  std::optional<bool> are_dates_;
  std::optional<WrittenDate> first_open_date_;
  bool mark_is_decimal_ = false;
  bool taken_for_mooncake_ = false;
  std::optional<EarlierLine> doubt_;  // about the order of dates, or about a mark in numbers
  std::optional<EarlierLine> unit_doubt_;
};

}  // namespace mla
