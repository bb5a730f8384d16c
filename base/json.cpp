#include "base/json.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "base/json_bounds.hpp"

namespace mla {

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json parse_json(std::string_view text) {
  // A stored trial's few brackets cannot be past any limit, and there are many of those to read.
  const bool plainly_small =
      text.size() < kMostKeys &&
      static_cast<size_t>(std::ranges::count_if(
          text, [](char letter) { return letter == '[' || letter == '{'; })) < kMostNesting;
  if (!plainly_small) check_bounds(text, SIZE_MAX);
  return Json::parse(text);
}

int32_t int_from_json(const Json& value) {
  if (!value.is_number_integer() || value.get<double>() < INT32_MIN || value.get<double>() > INT32_MAX) {
    reject("{} is not a 32-bit whole number", json_text(value).substr(0, 40));
  }
  return value.get<int32_t>();
}

double shortest_double(float value) {
  const std::string text = fmt::format("{}", value);
  double result = value;
  std::from_chars(text.data(), text.data() + text.size(), result);
  return result;
}

std::string plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : json_text(value);
}

}  // namespace mla
