// Names and numbers as people write them, in any of our files and on the command line. Refusals have no
// place.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mla {

inline constexpr int64_t kMostExactWhole = int64_t{1} << 53;  // in a double

std::string lower_case(std::string text);
std::string trimmed(const std::string& text);
std::vector<std::string> words_in(std::string_view text);

// Our own word for a field ("Batch-Size" is batch) or a value ("BFloat16" is bf16).
std::string canonical_key(const std::string& text);
std::string canonical_value(const std::string& text);

// Nothing unless it is a finite number.
std::optional<double> parse_real(std::string text);

// "8192", "8k", "8K", "8_192" or "1e3".
int64_t parse_whole(const std::string& text, int64_t most);
inline int32_t parse_count(const std::string& text) {
  return static_cast<int32_t>(parse_whole(text, INT32_MAX));
}

}  // namespace mla
