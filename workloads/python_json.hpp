// Python's json module writes NaN, Infinity and -Infinity, which JSON does not have.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace mla {

// The text with those words in quotes, or nothing if it needs no change. A reader can then pass over such a
// field, or refuse it by name. Lines keep their numbers.
std::optional<std::string> with_non_finite_quoted(std::string_view text);

}  // namespace mla
