// Reads the small text files under /proc and /sys, any of which may be missing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace mla {

// The value of the first "key: value" line, or "".
std::string proc_field(const std::filesystem::path& path, std::string_view key);

// 0 where the file is missing or holds a word such as "max".
int64_t number_in(const std::filesystem::path& path);

}  // namespace mla
