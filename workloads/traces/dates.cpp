#include "workloads/traces/dates.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstring>
#include <ctime>
#include <span>

namespace mla {
namespace {

// Formats of strptime, in which a space stands for any count of spaces, and %b for a month's short or full
// name.
constexpr std::array kYearFirst{"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%b-%d", "%Y %b %d"};
constexpr std::array kYearLast{"%d.%m.%Y",  "%d %b %Y", "%d-%b-%Y",  "%d/%b/%Y",  "%d. %b %Y",
                               "%d %b, %Y", "%b %d %Y", "%b %d, %Y", "%b. %d, %Y"};
constexpr std::array kDayFirst{"%d/%m/%Y", "%d-%m-%Y"};
constexpr std::array kMonthFirst{"%m/%d/%Y", "%m-%d-%Y"};
constexpr std::array kTimes24{"%H:%M:%S", "%H:%M"};
constexpr std::array kTimes12{"%I:%M:%S %p", "%I:%M %p"};
constexpr std::array kZones{" %z", " UTC%z", " GMT%z", " UTC", " GMT"};

// Reads the first format that fits into `fields`, and moves `text` past it.
bool take(const char*& text, std::span<const char* const> formats, std::tm& fields) {
  return std::ranges::any_of(formats, [&](const char* format) {
    const char* const rest = strptime(text, format, &fields);
    const bool fits = rest != nullptr && (*rest < '0' || *rest > '9');
    if (fits) text = rest;
    return fits;
  });
}

// Returns the fraction of a second, which strptime cannot read.
double cut_fraction(std::string& text) {
  const size_t colon = text.find(':');
  const size_t mark = text.find_first_of(".,", colon);
  if (mark == std::string::npos || text.rfind(':', mark) == colon) return 0;
  double fraction = 0;
  text[mark] = '.';
  const char* const end =
      std::from_chars(&text[mark], text.data() + text.size(), fraction, std::chars_format::fixed).ptr;
  text.erase(mark, end - &text[mark]);
  return fraction;
}

}  // namespace

std::optional<double> WrittenDate::moment_s(DateOrder order) const {
  namespace chrono = std::chrono;
  const bool swapped = either_way && order == DateOrder::kMonthFirst;
  const chrono::year_month_day date = chrono::year(year) / (swapped ? day : month) / (swapped ? month : day);
  if (!date.ok()) return std::nullopt;
  const auto days = chrono::sys_days(date) - chrono::sys_days(chrono::year(2000) / 1 / 1);
  return 86400.0 * static_cast<double>(days.count()) + seconds;
}

std::optional<WrittenDate> parse_date(std::string text) {
  for (char& letter : text) letter = letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter;
  WrittenDate date{.seconds = cut_fraction(text)};
  const char* rest = text.c_str();
  std::tm fields{};
  const bool year_first = std::strspn(rest, "0123456789") == 4;  // %Y alone would take a day for a year.
  date.either_way = year_first ? !take(rest, kYearFirst, fields) : !take(rest, kYearLast, fields);
  const bool month_first = date.either_way && !take(rest, kDayFirst, fields);
  if (month_first && !take(rest, kMonthFirst, fields)) return std::nullopt;
  date.year = fields.tm_year + 1900;
  if (date.year < 100 && *rest != ':') date.year += 2000;  // "Dec 31 10:15:46" has no year.
  date.month = month_first ? fields.tm_mday : fields.tm_mon + 1;
  date.day = month_first ? fields.tm_mon + 1 : fields.tm_mday;

  fields = {};
  rest += std::strspn(rest, "T, :_");
  const bool has_12_hours = std::strpbrk(rest, "AP") != nullptr;
  if (*rest != '\0' && !take(rest, has_12_hours ? kTimes12 : kTimes24, fields)) return std::nullopt;
  if (*rest != '\0') take(rest, kZones, fields);
  date.seconds += 3600.0 * fields.tm_hour + 60.0 * fields.tm_min + fields.tm_sec - fields.tm_gmtoff;
  return rest == text.data() + text.size() && date.year >= 1000 ? std::optional(date) : std::nullopt;
}

}  // namespace mla
