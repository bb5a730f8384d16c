#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace mla {

// Keys stay in the order in which they were written.
using Json = nlohmann::ordered_json;

// Bytes that are no UTF-8, as in a label or a kernel's message, become U+FFFD.
std::string json_text(const Json& value, int indent = -1);

// Refuses nesting that none of our files has, which would exhaust the stack later.
Json parse_json(std::string_view text);

// Unlike nlohmann's conversion, it refuses fractions and values that do not fit.
int32_t int_from_json(const Json& value);

// The double that prints as `value` does: 0.1 and not 0.10000000149.
double shortest_double(float value);

// A string as it is, and anything else as JSON.
std::string plain_text(const Json& value);

}  // namespace mla
