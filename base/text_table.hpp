#pragma once

#include <string>
#include <vector>

namespace mla {

// Control characters become spaces, so that a name or a kernel's message cannot steer the terminal.
std::string printable(std::string text);

// Columns for a terminal.
class TextTable {
 public:
  // A heading that starts with '>' marks a column that is aligned right.
  explicit TextTable(std::vector<std::string> headings);

  void add(std::vector<std::string> cells);
  std::string text() const;

 private:
  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace mla
