#include "workloads/shapes/yaml.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

namespace mla {
namespace {

constexpr size_t kMostValuesRead = 1000000;
constexpr int kMostMerges = 64;

}  // namespace

std::string YamlValue::place() const {
  return line_ == kNoLine ? file_->name : fmt::format("{}:{}", file_->name, line_ + 1);
}

// An alias or a range is short to write and may be long to read, so reading is what is counted.
void YamlValue::count_read(size_t values) const {
  file_->values_read += values;
  if (file_->values_read > kMostValuesRead)
    refuse("its aliases and ranges expand to more than {} values; split the file", kMostValuesRead);
}

std::map<std::string, YamlValue> YamlValue::fields() const {
  std::map<std::string, YamlValue> fields;
  int merges_left = kMostMerges;
  collect_fields(fields, merges_left);
  return fields;
}

// A map's own keys win over merged ones, and earlier merges over later.
void YamlValue::collect_fields(std::map<std::string, YamlValue>& fields, int& merges_left) const {
  if (!is_map()) refuse("{} must hold `key: value` pairs here", key_);
  if (merges_left-- == 0) refuse("more than {} maps are merged here; use fewer `<<` keys", kMostMerges);
  count_read(2 * node_.size());
  std::map<std::string, int> own_lines;
  std::vector<YamlValue> merges;
  for (const auto& entry : node_) {
    const std::string key = YamlValue(entry.first, file_, "a key", entry.first.Mark().line).text();
    const YamlValue value(entry.second, file_, key, entry.first.Mark().line);
    const auto [first, is_new] = own_lines.emplace(lower_case(key), value.line_);
    if (!is_new)
      value.refuse("the key '{}' is repeated from line {}; keep one, with a list of values", key,
                   first->second + 1);
    if (key == "<<") {
      merges = value.items();
    } else {
      fields.emplace(lower_case(key), value);
    }
  }
  for (const YamlValue& merged : merges) merged.collect_fields(fields, merges_left);
}

std::vector<YamlValue> YamlValue::items() const {
  if (!is_list()) return {*this};
  if (node_.size() == 0) refuse("{} is an empty list; give at least one value", key_);
  count_read(node_.size());
  std::vector<YamlValue> items;
  for (const auto& item : node_)
    items.push_back({item, file_, key_, item.IsNull() ? line_ : item.Mark().line});
  return items;
}

std::string YamlValue::text() const {
  if (is_null()) refuse("{} has no value; give one", key_);
  if (!node_.IsScalar()) refuse("{} needs a single value here, not a list or a map", key_);
  constexpr size_t kBytesPerValue = 32;
  count_read(node_.Scalar().size() / kBytesPerValue);
  return trimmed(node_.Scalar());
}

int32_t YamlValue::count(int32_t least, int32_t most) const {
  const std::string written = text();
  int32_t value = 0;
  try {
    value = parse_count(written);
  } catch (const Error& error) {
    refuse("{}: {}", key_, error.what());
  }
  if (value < least || value > most)
    refuse("{} is {}; use a value from {} to {}", key_, written, least, most);
  return value;
}

double YamlValue::real() const {
  const std::optional<double> value = parse_real(text());
  if (!value) refuse("{} is '{}'; write a number like 0.135, with a decimal point", key_, text());
  return *value;
}

std::vector<int32_t> YamlValue::range(int32_t least, int32_t most) const {
  const auto parts = fields();
  const std::vector<std::string> known{"from", "to", "times", "step"};
  for (const auto& [name, part] : parts) {
    if (std::ranges::find(known, name) == known.end())
      part.refuse("unknown key '{}' in a range{}", part.key_, suggestion(name, known));
  }
  if (!parts.contains("from") || !parts.contains("to") || parts.size() != 3) {
    refuse("a range of {} needs from, to, and one of times and step, as in {{from: 1, to: 256, times: 2}}",
           key_);
  }
  const int32_t from = parts.at("from").count(least, most);
  const int32_t to = parts.at("to").count(from, most);
  const double times = parts.contains("times") ? parts.at("times").real() : 1;
  const double step = parts.contains("step") ? parts.at("step").count(1, INT32_MAX) : 0;
  if (step == 0 && (times <= 1 || from == 0))
    refuse("this range of {} never grows; use times above 1 and from above 0", key_);
  std::vector<int32_t> values;
  for (double value = from; std::round(value) <= to;) {
    if (values.size() == kMostValues)
      refuse("{} has more than {} values; take larger steps", key_, kMostValues);
    values.push_back(static_cast<int32_t>(std::lround(value)));
    value = value * times + step;
  }
  count_read(values.size());
  return values;
}

std::vector<int32_t> YamlValue::counts(int32_t least, int32_t most) const {
  std::vector<int32_t> values;
  std::set<int32_t> seen;
  size_t listed = 0;
  for (const YamlValue& item : items()) {
    for (const int32_t value :
         item.is_map() ? item.range(least, most) : std::vector{item.count(least, most)}) {
      if (++listed > kMostValues) refuse("{} has more than {} values; list fewer", key_, kMostValues);
      if (seen.insert(value).second) values.push_back(value);
    }
  }
  return values;
}

}  // namespace mla
