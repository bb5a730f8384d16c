#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace mla {

inline int index_of(std::string_view subject, std::span<const std::string_view> names,
                    std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) reject("unknown {} '{}'; use one of {}", subject, name, fmt::join(names, ", "));
  return static_cast<int>(found - names.begin());
}

// The spellings of an enumeration whose values count from 0.
template <typename Enum, size_t Count>
struct Names {
  std::string_view subject;
  std::array<std::string_view, Count> names;

  bool has(int value) const { return value >= 0 && static_cast<size_t>(value) < Count; }

  template <typename Value>
  std::string of(Value value) const {
    return std::string(names.at(static_cast<size_t>(value)));
  }

  Enum parse(std::string_view name) const { return static_cast<Enum>(index_of(subject, names, name)); }
};

}  // namespace mla
