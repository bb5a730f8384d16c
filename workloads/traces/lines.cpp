#include "workloads/traces/lines.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"

namespace mla {

Lines::Lines(std::istream& input) : input_(input) {
  read_more();
  if (text_.starts_with("\x1F\x8B") || text_.starts_with("PK\x03"))
    reject("it is compressed, or a workbook; unpack it, or save it as CSV");
}

bool Lines::read_more() {
  text_.erase(0, std::exchange(position_, 0));
  std::array<char, 1 << 16> chunk{};
  if (input_.read(chunk.data(), chunk.size()).bad()) reject("cannot read it; give a readable file");
  const std::string_view piece(chunk.data(), input_.gcount());
  if (!decoder_.append(piece, piece.empty(), text_)) reject("cannot decode its UTF-16; save it as UTF-8");
  return !piece.empty();
}

std::optional<std::string_view> Lines::next() {
  while (position_ == text_.size()) {
    if (!read_more()) return std::nullopt;
  }
  if (std::exchange(after_return_, false) && text_[position_] == '\n') {
    ++position_;
    return next();
  }
  ++number_;
  size_t length = 0;
  do {
    const auto start = text_.begin() + static_cast<ptrdiff_t>(position_);
    length = std::find_if(start + static_cast<ptrdiff_t>(length), text_.end(),
                          [](char letter) { return letter == '\n' || letter == '\r'; }) -
             start;
    if (length > kLongestBytes) reject("the line is longer than the limit of {} MiB", kLongestBytes >> 20);
  } while (position_ + length == text_.size() && read_more());
  const std::string_view line(text_.data() + position_, length);
  position_ += length;
  if (position_ < text_.size()) after_return_ = text_[position_++] == '\r';
  return line;
}

}  // namespace mla
