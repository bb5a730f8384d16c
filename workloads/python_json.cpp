#include "workloads/python_json.hpp"

#include <algorithm>
#include <array>

namespace mla {
namespace {

// Of the string or comment that `text` starts with, or else 1.
size_t opaque_length(std::string_view text) {
  if (text.starts_with("//")) return text.find_first_of("\r\n");
  if (text.starts_with("/*"))
    return text.find("*/", 2) == std::string_view::npos ? std::string_view::npos : text.find("*/", 2) + 2;
  if (!text.starts_with('"')) return 1;
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end + 1;
}

}  // namespace

std::optional<std::string> with_non_finite_quoted(std::string_view text) {
  if (text.find("NaN") == std::string_view::npos && text.find("Infinity") == std::string_view::npos)
    return std::nullopt;
  static constexpr std::array<std::string_view, 3> kWords{"NaN", "Infinity", "-Infinity"};
  std::string quoted;
  while (!text.empty()) {
    const auto* const word =
        std::ranges::find_if(kWords, [&](std::string_view start) { return text.starts_with(start); });
    const bool is_word = word != kWords.end();
    const std::string_view piece = is_word ? *word : text.substr(0, opaque_length(text));
    const std::string_view quote = is_word ? "\"" : "";
    quoted.append(quote).append(piece).append(quote);
    text.remove_prefix(piece.size());
  }
  return quoted;
}

}  // namespace mla
