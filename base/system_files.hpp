// Reads the small text files under /proc and /sys, any of which may be missing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace mla {

// The value of the first "key: value" line, or "".
inline std::string proc_field(const std::filesystem::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(':');
    if (!line.starts_with(key) || colon == std::string::npos) continue;
    const size_t start = line.find_first_not_of(" \t", colon + 1);
    if (start != std::string::npos) return line.substr(start);
  }
  return {};
}

// 0 where the file is missing or holds a word such as "max".
inline int64_t number_in(const std::filesystem::path& path) {
  int64_t value = 0;
  std::ifstream(path) >> value;
  return value;
}

}  // namespace mla
