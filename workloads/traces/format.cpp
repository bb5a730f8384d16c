#include "workloads/traces/format.hpp"

#include <algorithm>
#include <map>

namespace mla {
namespace {

constexpr std::array kTimeNames{"timestamp", "time",    "ts",        "arrival",   "arrivaltime", "arrivedat",
                                "datetime",  "created", "createdat", "starttime", "requesttime"};

const std::map<std::string, TimeUnit>& unit_words() {
  using enum TimeUnit;
  static const std::map<std::string, TimeUnit> words{
      {"ns", kNs},       {"nsec", kNs},         {"nano", kNs},         {"nanos", kNs},
      {"nanosec", kNs},  {"nanoseconds", kNs},  {"us", kUs},           {"µs", kUs},
      {"μs", kUs},       {"usec", kUs},         {"micro", kUs},        {"micros", kUs},
      {"microsec", kUs}, {"microseconds", kUs}, {"ms", kMs},           {"msec", kMs},
      {"milli", kMs},    {"millis", kMs},       {"millisec", kMs},     {"milliseconds", kMs},
      {"s", kS},         {"sec", kS},           {"secs", kS},          {"seconds", kS},
      {"min", kMinutes}, {"mins", kMinutes},    {"minutes", kMinutes}, {"h", kHours},
      {"hours", kHours}, {"days", kDays}};
  return words;
}

// "ms" of "arrival_ms", "Time (ms)" and "arrivalMs".
std::string last_word(std::string_view name) {
  const auto is_letter = [&](size_t at) { return !plain_name(name.substr(at, 1)).empty(); };
  const auto is_between = [&](size_t at, char first, char last) {
    return name[at] >= first && name[at] <= last;
  };
  size_t start = name.size();
  while (start > 0 && !is_letter(start - 1)) --start;
  while (start > 0 && is_letter(start - 1)) {
    --start;
    if (start > 0 && is_between(start, 'A', 'Z') && is_between(start - 1, 'a', 'z')) break;
  }
  return plain_name(name.substr(start));
}

std::map<std::string, Column> usual_names() {
  std::map<std::string, Column> names{{"hashids", kBlocksColumn},
                                      {"blockids", kBlocksColumn},
                                      {"blockhashes", kBlocksColumn},
                                      {"priority", kPriorityColumn}};
  for (const std::string time : kTimeNames) {
    names[time] = kTimeColumn;
    for (const auto& [word, unit] : unit_words()) names[time + word] = kTimeColumn;
  }
  const auto add_counts = [&](Column column, std::initializer_list<std::string> stems) {
    for (const std::string& stem : stems) {
      for (const std::string& name : {stem + "tokens", stem + "length", stem + "len", "num" + stem + "tokens",
                                      "usage" + stem + "tokens"})
        names[name] = column;
    }
  };
  add_counts(kPromptColumn, {"context", "input", "request", "prompt", "prefill"});
  add_counts(kOutputColumn, {"generated", "output", "response", "completion", "decode"});
  return names;
}

}  // namespace

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char letter : name) {
    const bool in_other_script = static_cast<unsigned char>(letter) >= 0x80;
    if (letter >= 'A' && letter <= 'Z') plain += static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || in_other_script)
      plain += letter;
  }
  return plain;
}

std::optional<Column> column_named(const std::string& plain, const TraceFormat& format) {
  for (size_t column = 0; column < format.columns.size(); ++column) {
    if (!plain.empty() && plain == plain_name(format.columns.at(column))) return static_cast<Column>(column);
  }
  static const std::map<std::string, Column> usual = usual_names();
  const auto found = usual.find(plain);
  if (found == usual.end() || !format.columns.at(found->second).empty()) return std::nullopt;
  return found->second;
}

std::optional<TimeUnit> unit_in_name(std::string_view name) {
  if (const auto found = unit_words().find(last_word(name)); found != unit_words().end())
    return found->second;
  // A unit may also be run together with the name. A short one then counts only after a word for time, and a
  // bare s never does: "items" and "timestamps" have none.
  constexpr size_t kLongWord = 6;
  constexpr size_t kLongestWord = 12;
  const std::string plain = plain_name(name);
  for (size_t start = plain.size() - std::min(plain.size(), kLongestWord); start + 1 < plain.size();
       ++start) {
    const auto found = unit_words().find(plain.substr(start));
    if (found == unit_words().end()) continue;
    const auto ends_stem = [&](const char* time) { return plain.substr(0, start).ends_with(time); };
    if (found->first.size() >= kLongWord || std::ranges::any_of(kTimeNames, ends_stem)) return found->second;
  }
  return std::nullopt;
}

}  // namespace mla
