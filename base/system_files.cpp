#include "base/system_files.hpp"

#include <fstream>

namespace mla {

std::string proc_field(const std::filesystem::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(':');
    if (!line.starts_with(key) || colon == std::string::npos) continue;
    const size_t start = line.find_first_not_of(" \t", colon + 1);
    if (start != std::string::npos) return line.substr(start);
  }
  return {};
}

int64_t number_in(const std::filesystem::path& path) {
  int64_t value = 0;
  std::ifstream(path) >> value;
  return value;
}

}  // namespace mla
