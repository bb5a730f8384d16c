// What a trace's columns are called and what they mean.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "spec/names.hpp"

namespace mla {

inline constexpr int kPriorities = 4;

enum Column : uint8_t { kTimeColumn, kPromptColumn, kOutputColumn, kBlocksColumn, kPriorityColumn };
inline constexpr Names<Column, 5> kColumns{"column", {"time", "prompt", "output", "blocks", "priority"}};

template <typename Value>
using ByColumn = std::array<Value, kColumns.names.size()>;

enum class TimeUnit : uint8_t { kNs, kUs, kMs, kS, kMinutes, kHours, kDays };
inline constexpr Names<TimeUnit, 7> kTimeUnits{"time unit", {"ns", "us", "ms", "s", "min", "h", "days"}};

enum class DateOrder : uint8_t { kDayFirst, kMonthFirst };
inline constexpr Names<DateOrder, 2> kDateOrders{"date order", {"dmy", "mdy"}};

// What the user says about a trace. The rest is told from the file.
struct TraceFormat {
  ByColumn<std::string> columns;
  std::optional<TimeUnit> time_unit;
  std::optional<DateOrder> date_order;
  std::optional<int32_t> block_tokens = {};
};

// Lower-case letters and digits, so that "Request tokens" and "request_tokens" are one name.
std::string plain_name(std::string_view name);

// Which column a plain name stands for.
std::optional<Column> column_named(const std::string& plain, const TraceFormat& format);

// The unit that the name of a time column ends with, as "arrival_ms" does and "ts" does not.
std::optional<TimeUnit> unit_in_name(std::string_view name);

}  // namespace mla
