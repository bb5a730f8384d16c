#include "leaderboard/embedded_files.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"

namespace mla {

namespace fs = std::filesystem;

fs::path cache_folder(const fs::path& inside) {
  for (const auto& [variable, below] : {std::pair("MLA_CACHE", ""), std::pair("XDG_CACHE_HOME", "mla-tune"),
                                        std::pair("HOME", ".cache/mla-tune")}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    const fs::path folder = fs::absolute(value) / below / inside;
    std::error_code error;
    fs::create_directories(folder, error);
    if (error)
      fail(MLA_ERROR_IO, "{}: {}; set MLA_CACHE to a writable folder", folder.string(), error.message());
    return folder;
  }
  fail(MLA_ERROR_IO, "there is no home folder; set MLA_CACHE to a writable folder");
}

fs::path unpack_embedded_files() {
  std::string everything;
  for (const auto& [name, content] : embedded_files()) everything.append(name).append(content);
  const fs::path version = fs::path("embedded") / content_hash(everything);
  for (const auto& [name, content] : embedded_files()) {
    const fs::path path = cache_folder((version / name).parent_path()) / fs::path(name).filename();
    if (!fs::exists(path)) replace_file(path, content);
  }
  return cache_folder(version);
}

fs::path own_library(const std::string& name) {
  const fs::path program_folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* folder : {"", MLA_LIB_FROM_BIN "/mla-tune", MLA_LIB_FROM_BIN}) {
    if (fs::exists(program_folder / folder / name))
      return (program_folder / folder / name).lexically_normal();
  }
  return {};
}

}  // namespace mla
