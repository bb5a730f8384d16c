#include "workloads/shapes/field_options.hpp"

#include <algorithm>
#include <bit>

#include "spec/fields.hpp"
#include "workloads/shapes/workload.hpp"

namespace mla {
namespace {

// "8", "1-256", "1..256", "8-64:8" or "1k-64k:x4".
struct OptionItem {
  std::string from;
  std::string to;  // empty unless it is a range
  std::string stride;
};

OptionItem option_item(const Field& field, const std::string& text) {
  const size_t dots = text.find("..");
  const size_t mark = dots != std::string::npos ? dots : text.find('-', 1);
  if (!field.values.empty() || mark == std::string::npos) return {text, "", ""};
  const std::string rest = text.substr(mark + (mark == dots ? 2 : 1));
  const size_t colon = rest.find(':');
  OptionItem item{trimmed(text.substr(0, mark)), trimmed(rest.substr(0, colon)),
                  colon == std::string::npos ? "" : trimmed(rest.substr(colon + 1))};
  if (item.from.empty() || item.to.empty() || (colon != std::string::npos && item.stride.empty()))
    reject("{}: '{}' is no range; write it like 1-256, 8-64:8 or 1k-64k:x4", option_for(field.name), text);
  return item;
}

// "8,192" and "10,000", but not "64,128".
bool has_thousands_comma(const std::string& before, const std::string& after) {
  const std::string joined = before + after;
  return !before.empty() && before.size() <= 3 && after.size() == 3 &&
         joined.find_first_not_of("0123456789") == std::string::npos &&
         (after[0] == '0' || std::has_single_bit(std::stoul(joined)));
}

std::vector<OptionItem> option_items(const Field& field, const std::vector<std::string>& lists) {
  std::vector<OptionItem> items;
  for (std::string list : lists) {
    if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
    list += ',';  // so that an empty list has an empty item, which is refused
    std::string before;
    for (size_t begin = 0; begin < list.size(); begin = list.find(',', begin) + 1) {
      const std::string text = list.substr(begin, list.find(',', begin) - begin);
      if (has_thousands_comma(before, text)) {
        reject(
            "{}: '{},{}' could be two numbers, or one with a thousands comma; remove the comma, or give "
            "the option twice",
            option_for(field.name), before, text);
      }
      if (trimmed(text).empty())
        reject("{}: a value is missing; separate them by one comma", option_for(field.name));
      items.push_back(option_item(field, trimmed(text)));
      before = trimmed(text);
    }
  }
  return items;
}

// A range without a stride doubles, and has both its ends. Only q_len is small enough to take every value.
YamlValue as_yaml(const Field& field, const std::vector<OptionItem>& items) {
  YAML::Node list(YAML::NodeType::Sequence);
  for (const auto& [from, to, stride] : items) {
    if (to.empty()) {
      list.push_back(from);
      continue;
    }
    const std::string usual = field.most <= MLA_MAX_Q_LEN ? "1" : "x2";
    const std::string& growth = stride.empty() ? usual : stride;
    const bool multiplies = growth.starts_with('x');
    YAML::Node range;
    range["from"] = from;
    range["to"] = to;
    range[multiplies ? "times" : "step"] = growth.substr(multiplies ? 1 : 0);
    list.push_back(range);
    if (stride.empty()) list.push_back(to);
  }
  return YamlValue::of_option(option_for(field.name), field.name, list);
}

std::vector<int32_t> values_of_items(const Field& field, const std::vector<OptionItem>& items) {
  const YamlValue list = as_yaml(field, items);
  if (field.values.empty())
    return list.counts(static_cast<int32_t>(field.least), static_cast<int32_t>(field.most));
  std::vector<int32_t> values;
  for (const OptionItem& item : items) {
    const auto value = static_cast<int32_t>(list.located([&] { return field.parse(item.from); }));
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  return values;
}

// Closed intervals. A range without a stride admits all that lies within it.
std::vector<std::pair<int32_t, int32_t>> admitted_values(const Field& field,
                                                         const std::vector<std::string>& lists) {
  std::vector<std::pair<int32_t, int32_t>> admitted;
  for (const OptionItem& item : option_items(field, lists)) {
    const std::vector<int32_t> values = values_of_items(field, {item});
    for (const int32_t value : values)
      admitted.emplace_back(item.stride.empty() ? values.front() : value, value);
  }
  return admitted;
}

}  // namespace

std::string option_for(std::string field) {
  std::ranges::replace(field, '_', '-');
  return "--" + field;
}

Suite suite_of_options(const FieldOptions& options) {
  Fields fields;
  for (const auto& [name, lists] : options) {
    const Field& field = field_named(name);
    if (!lists.empty()) fields.emplace(name, as_yaml(field, option_items(field, lists)));
  }
  Suite suite = suite_of_workload(YamlValue::of_option("the options", "", {}), fields);
  suite.name = "ad-hoc";
  return suite;
}

std::vector<int32_t> option_values(const FieldOptions& options, const std::string& field) {
  if (!options.contains(field) || options.at(field).empty()) return {};
  return values_of_items(field_named(field), option_items(field_named(field), options.at(field)));
}

void narrow_suite(Suite& suite, const FieldOptions& options) {
  for (const auto& [name, lists] : options) {
    if (lists.empty()) continue;
    const Field& field = field_named(name);
    const auto admitted = admitted_values(field, lists);
    const auto is_unwanted = [&](double value) {
      return std::ranges::none_of(
          admitted, [&](const auto& ends) { return value >= ends.first && value <= ends.second; });
    };
    std::erase_if(suite.tasks, [&](const Task& task) { return is_unwanted(field.get(task.problem)); });
    if (!field.in_geometry()) continue;
    std::erase_if(suite.stacks, [&](const Stack& stack) {
      return std::ranges::all_of(
          stack.kinds, [&](const LayerKind& kind) { return is_unwanted(field.get(kind.geometry)); });
    });
  }
}

}  // namespace mla
