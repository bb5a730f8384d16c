#include "leaderboard/python_launch.hpp"

#include <cstdlib>

#include "leaderboard/embedded_files.hpp"

namespace mla {

std::string default_python() {
  const char* given = std::getenv("MLA_PYTHON");
  return given == nullptr || *given == '\0' ? "python3" : given;
}

Launch watched(Launch launch) {
  launch.open_timeout_s = 300;  // Importing may compile.
  launch.watched_memory_bytes = open_device(MLA_BACKEND_CPU, 0)->available_bytes() / 4 * 3;
  return launch;
}

Launch python_launch(const std::string& python, const char* kind) {
  constexpr const char* kHarness = "libmla-entry.so";
  if (python.empty()) reject("--python cannot be empty; give a program");
  const std::filesystem::path harness = own_library(kHarness);
  if (harness.empty())
    fail(MLA_ERROR_IO, "Python code needs {} beside this program; build or install it", kHarness);
  return watched({{python, "-u", unpack_embedded_files() / "python/entries/runner.py", harness,
                   own_library("libmla.so.2"), kind}});
}

}  // namespace mla
