#include "base/text_table.hpp"

#include <algorithm>

namespace mla {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kReadableWidth = 24;

// The least width at which it takes two lines. A shape such as "4 x 1024" would be misread in two.
size_t two_line_width(std::string_view heading) {
  size_t width = columns_of(heading);
  if (heading.find_first_of("0123456789") == 0) return width;
  for (size_t at = heading.find(' '); at != std::string_view::npos; at = heading.find(' ', at + 1))
    width = std::min(width, std::max(columns_of(heading.substr(0, at)), columns_of(heading.substr(at + 1))));
  return width;
}

}  // namespace

TextTable::TextTable(std::vector<std::string> headings, size_t key_columns) : key_columns_(key_columns) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
    headings_.styles[headings_.cells.size()] = Style::kHeading;
    headings_.cells.push_back(printable(std::move(heading)));
  }
}

void TextTable::add(std::vector<std::string> cells, std::map<size_t, Style> styles) {
  cells.resize(right_aligned_.size());
  std::ranges::transform(cells, cells.begin(), printable);
  rows_.push_back({std::move(cells), std::move(styles), {}});
}

void TextTable::add_remark(const std::string& text) {
  if (!text.empty()) rows_.back().remark += "    " + printable(text) + '\n';
}

size_t TextTable::width_of(const Block& block, size_t Column::*measure) {
  size_t width = 0;
  for (const Column& column : block) width += column.*measure + kGap;
  return width - kGap;
}

// The widest column gives way first.
TextTable::Block TextTable::narrowed(Block block, size_t columns) {
  while (width_of(block, &Column::width) > columns) {
    Column& widest = *std::ranges::max_element(
        block, {}, [](const Column& column) { return std::pair(column.width > column.least, column.width); });
    --widest.width;
  }
  return block;
}

TextTable::Block TextTable::measured(bool wraps_headings) const {
  Block all;
  for (size_t index = 0; index < right_aligned_.size(); ++index) {
    const std::string& heading = headings_.cells[index];
    size_t width = wraps_headings ? two_line_width(heading) : columns_of(heading);
    for (const Row& row : rows_) width = std::max(width, columns_of(row.cells[index]));
    all.push_back({index, width, right_aligned_[index] ? width : std::min(width, kReadableWidth)});
  }
  return all;
}

bool TextTable::fits(size_t columns) const { return width_of(measured(true), &Column::width) <= columns; }

std::vector<TextTable::Block> TextTable::blocks(size_t columns) const {
  const Block all = measured(false);
  if (width_of(all, &Column::width) <= columns) return {all};
  if (const Block tight = measured(true); width_of(tight, &Column::least) <= columns)
    return {narrowed(tight, columns)};
  const Block keys(all.begin(), all.begin() + static_cast<std::ptrdiff_t>(key_columns_));
  std::vector<Block> parts{keys};
  for (size_t index = key_columns_; index < all.size(); ++index) {
    const bool is_full = width_of(parts.back(), &Column::least) + kGap + all[index].least > columns;
    if (parts.back().size() > key_columns_ && (is_full || index == group_begin_)) parts.push_back(keys);
    parts.back().push_back(all[index]);
  }
  for (Block& part : parts) part = narrowed(part, columns);
  return parts;
}

std::string TextTable::row_text(const Row& row, const Block& block, bool is_heading) const {
  std::vector<std::vector<std::string>> cells;
  size_t height = 1;
  for (const Column& column : block)
    height = std::max(height, cells.emplace_back(wrapped(row.cells[column.index], column.width)).size());
  for (std::vector<std::string>& lines : cells)
    lines.insert(is_heading ? lines.begin() : lines.end(), height - lines.size(), "");

  std::string text;
  for (size_t depth = 0; depth < height; ++depth) {
    std::string line;
    for (size_t place = 0; place < block.size(); ++place) {
      const auto [index, width, least] = block[place];
      const std::string& part = cells[place][depth];
      const std::string padding(width - std::min(width, columns_of(part)), ' ');
      const std::string cell = row.styles.contains(index) ? styled(row.styles.at(index), part) : part;
      line.append(right_aligned_[index] ? padding + cell : cell + padding).append(kGap, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string TextTable::text(size_t columns) const {
  const std::vector<Block> parts = blocks(columns);
  std::string text;
  for (const Block& block : parts) {
    if (!text.empty()) text += '\n';
    text += row_text(headings_, block, true);
    for (const Row& row : rows_) {
      text += row_text(row, block, false);
      if (&block == &parts.back()) text += row.remark;
    }
  }
  return text;
}

}  // namespace mla
