#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/terminal.hpp"

namespace mla {

// Columns for a terminal. A table that is too wide wraps its headings, then its text, and then goes on in
// further blocks of columns. Nothing is cut.
class TextTable {
 public:
  // A heading that starts with '>' marks a column of figures, which is aligned right. Each block repeats the
  // first `key_columns`.
  explicit TextTable(std::vector<std::string> headings, size_t key_columns = 1);

  // `styles` are by column.
  void add(std::vector<std::string> cells, std::map<size_t, Style> styles = {});
  // A sentence under the last row.
  void add_remark(const std::string& text);

  // If it takes several blocks, one starts at this column.
  void group_from(size_t column) { group_begin_ = column; }

  // Whether each row takes one line.
  bool fits(size_t columns = Screen::of(stdout).columns) const;
  std::string text(size_t columns = Screen::of(stdout).columns) const;

 private:
  struct Row {
    std::vector<std::string> cells;
    std::map<size_t, Style> styles;
    std::string remark;
  };

  // `least` is as narrow as it stays readable.
  struct Column {
    size_t index;
    size_t width;
    size_t least;
  };
  using Block = std::vector<Column>;

  static size_t width_of(const Block& block, size_t Column::*measure);
  static Block narrowed(Block block, size_t columns);
  Block measured(bool wraps_headings) const;
  std::vector<Block> blocks(size_t columns) const;
  std::string row_text(const Row& row, const Block& block, bool is_heading) const;

  size_t key_columns_;
  size_t group_begin_ = 0;
  std::vector<bool> right_aligned_;
  Row headings_;
  std::vector<Row> rows_;
};

}  // namespace mla
