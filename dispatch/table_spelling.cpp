#include "dispatch/table_spelling.hpp"

#include <set>

#include "spec/spelling.hpp"

namespace mla {
namespace {

// Each key of a table, with a value of its type.
const Json& examples() {
  static const Json all = [] {
    Json keys{{"format", ""}, {"version", 1}, {"mode", ""}, {"checksum", ""}};
    keys.update(device_json({}));
    keys.update(route_json({}));
    return keys;
  }();
  return all;
}

void make_whole(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) make_whole(item);
  } else if (!value.is_number_integer()) {
    value = parse_whole(plain_text(value), kMostExactWhole);
  }
}

void respell_value(const std::string& key, Json& value) {
  static const std::set<std::string> free_text{"label", "name", "driver", "fingerprint"};
  static const std::set<std::string> plain_words{"format", "checksum", "kernel"};
  const auto example = examples().find(key);
  if (example == examples().end() || free_text.contains(key)) return;
  if (example->is_number_integer() || example->is_structured()) return make_whole(value);
  const std::string word = lower_case(trimmed(plain_text(value)));
  if (example->is_string()) {
    value = plain_words.contains(key) ? word : canonical_value(word);
  } else if (example->is_boolean()) {
    if (word != "true" && word != "1" && word != "false" && word != "0") reject("write true or false");
    value = word == "true" || word == "1";
  } else {
    const std::optional<double> number = parse_real(word);
    if (!number) reject("write a number with a decimal point");
    value = *number;
  }
}

// The names of kernels and of parameters are no words of ours, so they have no synonyms.
Json with_lower_case_keys(const Json& object) {
  if (!object.is_object()) return object;
  Json result = Json::object();
  for (const auto& [key, value] : object.items())
    result[lower_case(trimmed(key))] = value.is_string() ? Json(lower_case(trimmed(value))) : value;
  return result;
}

}  // namespace

void respell_table(Json& value) {
  for (size_t index = 0; value.is_array() && index < value.size(); ++index)
    within("route", index + 1, [&] { respell_table(value[index]); });
  if (!value.is_object()) return;
  Json result = Json::object();
  for (const auto& [written, field] : value.items()) {
    const std::string key = canonical_key(written);
    if (result.contains(key)) reject("the key '{}' is there twice; keep one", key);
    if (key == "kernels" || key == "params") field = with_lower_case_keys(field);
    if (key == "routes" || key == "device") respell_table(field);
    within("key", key, [&, &target = field] { respell_value(key, target); });
    result[key] = std::move(field);
  }
  value = std::move(result);
}

}  // namespace mla
