#pragma once

#include <cstdio>
#include <set>

#include "base/error.hpp"
#include "base/terminal.hpp"

namespace mla::cli {

// One line that is rewritten on a terminal; in a log, one line for each problem.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (screen_.is_terminal) static_cast<void>(std::fputs((over_last("") + '\r').c_str(), stderr));
  }

  void show(const std::string& what, size_t done, size_t total, double seconds_left) {
    if (!screen_.is_terminal && !logged_.emplace(done, what).second) return;
    const std::string left = seconds_left < 0     ? "time left not known yet"
                             : seconds_left < 120 ? fmt::format("about {:.0f} s left", seconds_left)
                                                  : fmt::format("about {:.0f} min left", seconds_left / 60);
    const std::string line = printable(fmt::format("[{}/{}] {}: {}", done + 1, total, left, what));
    const std::string text =
        screen_.is_terminal ? over_last(wrapped(line, screen_.columns - 1).front()) : laid_out(line + '\n');
    static_cast<void>(std::fputs(text.c_str(), stderr));
  }

 private:
  // Spaces erase on any terminal, also one that knows no escapes.
  std::string over_last(const std::string& line) {
    const size_t columns = columns_of(line);
    const size_t before = std::exchange(shown_columns_, columns);
    return '\r' + line + std::string(before - std::min(before, columns), ' ');
  }

  Screen screen_ = Screen::of(stderr);
  size_t shown_columns_ = 0;
  std::set<std::pair<size_t, std::string>> logged_;
};

}  // namespace mla::cli
