#include "workloads/traces/cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/random.hpp"
#include "spec/spelling.hpp"

namespace mla {
namespace {

constexpr size_t kLongestCell = 64;

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// The text without `mark`, if that stands between thousands as in 1,234,567.8.
std::optional<std::string> ungrouped(std::string_view text, std::string_view mark) {
  const auto leading_digits = [&] { return std::min(text.find_first_not_of("0123456789"), text.size()); };
  const size_t lead = leading_digits();
  if (lead == 0 || lead > 3 || text.front() == '0' || !text.substr(lead).starts_with(mark))
    return std::nullopt;
  std::string digits(text.substr(0, lead));
  for (text.remove_prefix(lead); text.starts_with(mark); text.remove_prefix(3)) {
    text.remove_prefix(mark.size());
    if (leading_digits() != 3) return std::nullopt;
    digits += text.substr(0, 3);
  }
  return digits.append(text);
}

// Drops the marks between thousands that mean nothing else, and makes a decimal comma a point.
std::string plain_number(const std::string& cell, bool comma_groups) {
  std::string text = cell;
  for (const std::string_view mark : {" ", "\xC2\xA0", "\xE2\x80\xAF", "'", "_"})
    text = ungrouped(text, mark).value_or(text);
  const bool has_comma = text.find(',') != std::string::npos;
  if (has_comma || std::ranges::count(text, '.') > 1) text = ungrouped(text, ".").value_or(text);
  if (comma_groups || std::ranges::count(text, ',') > 1 || text.find('.') != std::string::npos)
    text = ungrouped(text, ",").value_or(text);
  std::ranges::replace(text, ',', '.');
  return text;
}

const std::string& filled_cell(const Rows& rows, Column column) {
  const std::string& cell = rows.cells.at(column);
  if (cell.empty()) reject("{} has no value; give one, or remove the row", rows.names.at(column));
  if (cell.size() > kLongestCell)
    reject("{} is '{}', which is too long", rows.names.at(column), shortened(cell));
  return cell;
}

int32_t count_in(const Rows& rows, Column column, int32_t most) {
  const std::string& cell = filled_cell(rows, column);
  std::optional<int32_t> value = cell.front() == '0' ? std::nullopt : whole_text_as<int32_t>(cell);
  try {
    if (!value) value = parse_count(plain_number(cell, rows.separator == ','));
  } catch (const Error& error) {
    reject("{}: {}", rows.names.at(column), error.what());
  }
  if (*value < 0 || *value > most) reject("{} is {}; use 0 to {}", rows.names.at(column), cell, most);
  return *value;
}

}  // namespace

int32_t tokens_in(const Rows& rows, Column column) { return count_in(rows, column, kMostRequestTokens); }

uint8_t priority_in(const Rows& rows) {
  return rows.cells[kPriorityColumn].empty() ? 0 : count_in(rows, kPriorityColumn, kPriorities - 1);
}

void blocks_in(const Rows& rows, std::vector<uint64_t>& blocks) {
  constexpr uint64_t kFnvPrime = 0x100000001B3;
  constexpr std::string_view kBetweenIds = " \t,;|[]()'\"";
  const std::string_view list = rows.cells[kBlocksColumn];
  blocks.clear();
  for (size_t end = 0, start = list.find_first_not_of(kBetweenIds); start != std::string_view::npos;
       start = list.find_first_not_of(kBetweenIds, end)) {
    end = list.find_first_of(kBetweenIds, start);
    std::string_view id = list.substr(start, end - start);
    if (id.ends_with(".0")) id.remove_suffix(2);
    uint64_t hash = 0;
    for (const unsigned char letter : id) hash = (hash ^ letter) * kFnvPrime;
    blocks.push_back(mix(blocks.empty() ? 0 : blocks.back(), hash));
  }
}

double ArrivalTimes::read(int64_t line, bool order_matters) {
  static constexpr std::array kUnitSeconds{1e-9, 1e-6, 1e-3, 1.0, 60.0, 3600.0, 86400.0};
  const std::string& cell = filled_cell(rows_, kTimeColumn);
  if (!are_dates_) are_dates_ = parse_date(cell).has_value();
  if (*are_dates_) {
    if (const auto date = parse_date(cell)) return moment_of(*date, line, order_matters);
  } else if (const auto value = number(line); value && std::abs(*value) < 1e20) {
    if (!unit_) unit_ = guess_unit(*value, line);
    if (taken_for_mooncake_ && *value != std::floor(*value))
      doubt_mooncake(line, fmt::format("{} is {}", rows_.names[kTimeColumn], cell));
    return *value * kUnitSeconds.at(static_cast<size_t>(*unit_));
  }
  reject("{} is '{}'; write every row's as a number, or every row's as a date like 2024-01-31 18:15:46.5",
         rows_.names[kTimeColumn], cell);
}

// Where commas separate cells, 1,500 may be 1500 or 1.5. Where semicolons do, 1.500 may.
std::optional<double> ArrivalTimes::number(int64_t line) {
  const std::string& cell = rows_.cells[kTimeColumn];
  const char doubtful_mark = rows_.separator == ';' ? '.' : ',';
  if (std::ranges::count(cell, doubtful_mark) == 1 && !mark_is_decimal_) {
    const bool may_group = ungrouped(cell, {&doubtful_mark, 1}).has_value();
    if (!may_group) {
      mark_is_decimal_ = true;
    } else if (!doubt_ && cell[cell.size() - 4] == doubtful_mark) {
      doubt_.emplace(line,
                     fmt::format("{} is '{}', where '{}' could mark decimals or thousands; write the times "
                                 "without marks between thousands, or with other than three decimals",
                                 rows_.names[kTimeColumn], cell, doubtful_mark));
    }
  }
  const std::optional<double> value = whole_text_as<double>(cell);
  return value ? value : whole_text_as<double>(plain_number(cell, false));
}

TimeUnit ArrivalTimes::guess_unit(double first, int64_t line) {
  if (const auto named = unit_in_name(rows_.names[kTimeColumn])) return *named;
  if (first > 1e11) {  // In seconds, it would be a Unix time after the year 5000.
    constexpr double kYear2000 = 946684800;
    constexpr double kYear2100 = 4102444800;
    for (const auto& [unit, per_s] :
         {std::pair(TimeUnit::kMs, 1e3), {TimeUnit::kUs, 1e6}, {TimeUnit::kNs, 1e9}}) {
      if (first >= kYear2000 * per_s && first < kYear2100 * per_s) return unit;
    }
    unit_doubt_.emplace(line, fmt::format("{} is {}, which is no Unix time in any unit; give --time-unit",
                                          rows_.names[kTimeColumn], rows_.cells[kTimeColumn]));
  }
  const Publisher publisher = publisher_of(rows_);
  if (publisher == Publisher::kMooncake) {
    if (first > 1.5e9 && first < 4e9) return TimeUnit::kS;  // a Unix time
    taken_for_mooncake_ = true;
    return TimeUnit::kMs;
  }
  const bool like_serial_date = first > 36526 && first < 73051 && first != std::floor(first);
  if (like_serial_date && publisher == Publisher::kOther) {
    unit_doubt_.emplace(
        line, fmt::format("{} is {}, which could be seconds or a spreadsheet's date; give --time-unit "
                          "s or --time-unit days",
                          rows_.names[kTimeColumn], first));
  }
  return TimeUnit::kS;
}

double ArrivalTimes::moment_of(const WrittenDate& date, int64_t line, bool order_matters) {
  const std::string& cell = rows_.cells[kTimeColumn];
  if (date.either_way && !order_) {
    if (date.day > 12 || date.month > 12) {
      order_ = date.day > 12 ? DateOrder::kDayFirst : DateOrder::kMonthFirst;
      doubt_.reset();
      if (order_ == DateOrder::kMonthFirst && first_open_date_ && order_matters) throw MonthComesFirst();
    } else if (!first_open_date_) {
      first_open_date_ = date;
    } else if (!doubt_ && (date.day != first_open_date_->day || date.month != first_open_date_->month)) {
      // Within one day, the order changes no distance between arrivals.
      doubt_.emplace(
          line,
          fmt::format("'{}' could have the day or the month first; give --date-order dmy or mdy", cell));
    }
  }
  const std::optional<double> moment_s = date.moment_s(order_.value_or(DateOrder::kDayFirst));
  if (!moment_s) {
    reject("{} is '{}', which is no day of the calendar{}", rows_.names[kTimeColumn], cell,
           !date.either_way                   ? ""
           : order_ == DateOrder::kMonthFirst ? " with the month first"
                                              : " with the day first");
  }
  return *moment_s;
}

void ArrivalTimes::doubt_mooncake(int64_t line, const std::string& evidence) {
  if (!std::exchange(taken_for_mooncake_, false) || unit_doubt_) return;
  unit_doubt_.emplace(line, fmt::format("it has Mooncake's columns, but {}, so its times could be seconds or "
                                        "Mooncake's milliseconds; give --time-unit s or --time-unit ms",
                                        evidence));
}

void ArrivalTimes::check_settled() const {
  if (unit_doubt_) throw EarlierLine(*unit_doubt_);
  if (doubt_ && !mark_is_decimal_) throw EarlierLine(*doubt_);
}

}  // namespace mla
