// Limits on JSON from outside, checked before a single value is built.
#pragma once

#include "base/json.hpp"

namespace mla {

inline constexpr size_t kMostNesting = 16;  // Deeper values would exhaust the stack later.
inline constexpr size_t kMostKeys = 4096;   // of one object, in which each is looked up in turn

// Rejects what is past a limit. Bad syntax is left for the parser to report.
void check_bounds(std::string_view text, size_t most_values);

}  // namespace mla
