#include "leaderboard/entry.hpp"

#include <set>

#include "base/files.hpp"
#include "leaderboard/compile.hpp"
#include "leaderboard/embedded_files.hpp"
#include "spec/spelling.hpp"

namespace mla {

namespace fs = std::filesystem;

Entry find_entry(const std::string& given) {
  std::error_code ignored;
  const std::string ready_name = lower_case(given);
  const bool ready_made = !fs::is_regular_file(given, ignored) &&
                          std::set<std::string>{"pytorch", "flashinfer", "flashmla"}.contains(ready_name);
  const fs::path path = ready_made
                            ? unpack_embedded_files() / fmt::format("python/entries/{}_entry.py", ready_name)
                            : fs::path(given);
  if (!fs::is_regular_file(path, ignored))
    reject("{}: there is no such file; give an entry's file, or one of pytorch, flashinfer and flashmla",
           given);

  Entry entry{fs::absolute(path).lexically_normal(), ready_made ? ready_name : path.stem().string(), "", "",
              ready_made};
  // Every contest entry has that name.
  if (entry.name == "submission") entry.name = (entry.path.parent_path().filename() / entry.name).string();
  const std::string content = read_file(path, size_t{2} << 30);
  if (is_source(path)) {
    entry.kind = "source";
  } else if (content.starts_with("\177ELF") || path.extension() == ".so" || path.extension() == ".ptx") {
    entry.kind = "plugin";
  } else if (lower_case(path.extension()) == ".py") {
    entry.kind = kPythonEntry;
  } else {
    reject("{}: not a kind of entry; give a .py, .cu, .cpp, .c or .ptx file, or a shared library", given);
  }
  entry.hash = is_source(path) ? source_hash(path) : content_hash(content);
  return entry;
}

}  // namespace mla
