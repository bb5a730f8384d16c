#pragma once

#include <unistd.h>

#include <cstdio>
#include <set>

#include "base/error.hpp"

namespace mla::cli {

// One line that is rewritten on a terminal; in a log, one line for each problem.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (on_terminal_) static_cast<void>(std::fputs(kErase, stderr));
  }

  void show(const std::string& what, size_t done, size_t total, double seconds_left) {
    if (!on_terminal_ && !logged_.emplace(done, what).second) return;
    const std::string left = seconds_left < 0     ? "time left not known yet"
                             : seconds_left < 120 ? fmt::format("about {:.0f} s left", seconds_left)
                                                  : fmt::format("about {:.0f} min left", seconds_left / 60);
    const std::string line = fmt::format("[{}/{}] {}: {}", done + 1, total, left, what);
    static_cast<void>(std::fputs((on_terminal_ ? kErase + line.substr(0, 79) : line + '\n').c_str(), stderr));
  }

 private:
  static constexpr const char* kErase = "\r\033[K";

  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  std::set<std::pair<size_t, std::string>> logged_;
};

}  // namespace mla::cli
