#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace mla {

// The parts of std::views::split as strings, which GCC 11 cannot construct from their iterators.
inline std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) {
    std::string& copy = parts.emplace_back();
    for (const char letter : part) copy += letter;
  }
  return parts;
}

}  // namespace mla
