// The files that entries need. They are part of the program, so a build, an installed tree and a wheel all
// have them.
#pragma once

#include <filesystem>
#include <map>
#include <string_view>

namespace mla {

// By their paths in the source tree: the public headers, python/ and spec/lookup.hpp.
const std::map<std::string_view, std::string_view>& embedded_files();

// MLA_CACHE, or else mla-tune in the user's cache folder. It may be deleted at any time between runs.
std::filesystem::path cache_folder(const std::filesystem::path& inside);

// Writes the embedded files into the cache where they are missing, and returns their folder.
std::filesystem::path unpack_embedded_files();

// A library of ours, beside this program or where it was installed. Empty if it is in neither place.
std::filesystem::path own_library(const std::string& name);

}  // namespace mla
