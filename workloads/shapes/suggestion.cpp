#include "workloads/shapes/suggestion.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace mla {
namespace {

constexpr size_t kLongestTyped = 64;
constexpr size_t kMostSlips = 2;

size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < b.size(); ++i) {
      diagonal = std::exchange(row[i + 1],
                               std::min({row[i] + 1, row[i + 1] + 1, diagonal + (letter == b[i] ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace

std::string nearest_name(const std::string& typed, const std::vector<std::string>& choices) {
  const std::string start = typed.substr(0, kLongestTyped);
  return std::ranges::min(choices, {}, [&](const std::string& choice) {
    const size_t slips = edit_distance(start, choice);
    const bool is_part = choice.starts_with(start) || start.starts_with(choice);
    return std::pair(std::min(slips, kMostSlips + (is_part ? 1 : 2)), slips);
  });
}

std::string suggestion(const std::string& typed, const std::vector<std::string>& choices) {
  if (choices.empty()) return "; there are none";
  const std::string nearest = nearest_name(typed, choices);
  if (edit_distance(typed.substr(0, kLongestTyped), nearest) <= kMostSlips)
    return fmt::format("; did you mean '{}'?", nearest);
  return fmt::format("; use one of {}", fmt::join(choices, ", "));
}

}  // namespace mla
