#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace mla {

// A missing, unreadable or oversized file is bad input.
std::string read_file(const std::filesystem::path& path, size_t limit_bytes);

// As UTF-8 without a byte-order mark, from that or from the UTF-16 that Windows tools write.
std::string read_text_file(const std::filesystem::path& path, size_t limit_bytes);

// Readers see the old file or the whole new one, whatever happens to this process.
void replace_file(const std::filesystem::path& path, std::string_view content);

// 32 hex digits. It tells contents apart; it is no defence against forgery.
std::string content_hash(std::string_view content);

}  // namespace mla
