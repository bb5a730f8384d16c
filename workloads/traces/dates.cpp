#include "workloads/traces/dates.hpp"

#include <algorithm>
#include <chrono>

namespace mla {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool failed = false;
  int digits = 0;  // of the latest number

  bool at_end() const { return text_.empty(); }
  bool at_digit() const { return !at_end() && text_.front() >= '0' && text_.front() <= '9'; }

  // Returns which of the marks it passed, or 0.
  char skip(std::string_view marks) {
    if (at_end() || std::ranges::find(marks, text_.front()) == marks.end()) return 0;
    return pop();
  }

  void skip_all(std::string_view marks) {
    while (skip(marks) != 0) {
    }
  }

  int number(int most_digits) {
    int value = 0;
    for (digits = 0; digits < most_digits && at_digit(); ++digits) value = 10 * value + (pop() - '0');
    failed = failed || digits == 0;
    return value;
  }

  double fraction() {
    double value = 0;
    double scale = 1;
    while (at_digit()) {
      const int digit = pop() - '0';
      if (scale > 1e12) continue;
      value = 10 * value + digit;
      scale *= 10;
    }
    return value / scale;
  }

  std::string word() {
    std::string letters;
    while (!at_end() && std::isalpha(static_cast<unsigned char>(text_.front())) != 0)
      letters += static_cast<char>(std::tolower(pop()));
    return letters;
  }

  int month_name() {
    static constexpr std::array<std::string_view, 12> kMonths{
        "january", "february", "march",     "april",   "may",      "june",
        "july",    "august",   "september", "october", "november", "december"};
    const std::string name = word();
    const auto* found =
        std::ranges::find_if(kMonths, [&](std::string_view month) { return month.starts_with(name); });
    failed = failed || name.size() < 3 || found == kMonths.end();
    return static_cast<int>(found - kMonths.begin()) + 1;
  }

 private:
  char pop() {
    const char first = text_.front();
    text_.remove_prefix(1);
    return first;
  }

  std::string_view text_;
};

WrittenDate scan_day(Scanner& scanner) {
  constexpr std::string_view kMarks = "-/., ";
  WrittenDate date;
  if (!scanner.at_digit()) {
    date.month = scanner.month_name();
    scanner.skip_all(kMarks);
    date.day = scanner.number(2);
  } else {
    const int first = scanner.number(4);
    const bool year_first = scanner.digits == 4;
    const char mark = scanner.skip("-/. ");
    scanner.skip_all(" ");
    const bool named = !scanner.at_digit();
    if (!named && mark == 0) scanner.failed = true;
    date.month = named ? scanner.month_name() : scanner.number(2);
    if (year_first) {
      scanner.skip_all(kMarks);
      return {first, date.month, scanner.number(2)};
    }
    date.day = first;
    date.either_way = !named && mark != '.';  // Those who write dots put the day first.
  }
  scanner.skip_all(kMarks);
  date.year = scanner.number(4);
  if (scanner.digits == 2) date.year += 2000;
  scanner.failed = scanner.failed || scanner.digits % 2 != 0;
  return date;
}

double scan_time(Scanner& scanner) {
  int hours = scanner.number(2);
  if (scanner.skip(":") == 0) scanner.failed = true;
  const int minutes = scanner.number(2);
  double seconds = scanner.skip(":") != 0 ? scanner.number(2) : 0;
  if (scanner.skip(".,") != 0) seconds += scanner.fraction();
  scanner.skip_all(" ");
  std::string word = scanner.word();
  if (word == "am" || word == "pm") {
    if (hours > 12) scanner.failed = true;
    hours = hours % 12 + (word == "pm" ? 12 : 0);
    scanner.skip_all(" ");
    word = scanner.word();
  }
  const bool in_utc = word.empty() || word == "z" || word == "utc" || word == "gmt";
  if (!in_utc || hours > 23 || minutes > 59 || seconds >= 61) scanner.failed = true;
  int offset_minutes = 0;
  if (const char sign = scanner.skip("+-")) {
    offset_minutes = 60 * scanner.number(2);
    if (scanner.skip(":") != 0 || scanner.at_digit()) offset_minutes += scanner.number(2);
    if (sign == '-') offset_minutes = -offset_minutes;
  }
  return 60.0 * (60 * hours + minutes - offset_minutes) + seconds;
}

}  // namespace

std::optional<double> WrittenDate::moment_s(DateOrder order) const {
  namespace chrono = std::chrono;
  const bool swapped = either_way && order == DateOrder::kMonthFirst;
  const chrono::year_month_day date = chrono::year(year) / (swapped ? day : month) / (swapped ? month : day);
  if (day > 31 || !date.ok()) return std::nullopt;
  const auto days = chrono::sys_days(date) - chrono::sys_days(chrono::year(2000) / 1 / 1);
  return 86400.0 * static_cast<double>(days.count()) + seconds;
}

std::optional<WrittenDate> parse_date(std::string_view text) {
  Scanner scanner(text);
  WrittenDate date = scan_day(scanner);
  scanner.skip_all("Tt, :_");
  if (!scanner.at_end()) date.seconds = scan_time(scanner);
  return scanner.failed || !scanner.at_end() ? std::nullopt : std::optional(date);
}

}  // namespace mla
