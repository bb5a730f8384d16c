#include "workloads/traces/lines.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"

namespace mla {
namespace {

constexpr size_t kChunkBytes = 1 << 16;

size_t append_from(std::istream& input, std::string& bytes, size_t count) {
  const size_t had = bytes.size();
  bytes.resize(had + count);
  input.read(bytes.data() + had, static_cast<std::streamsize>(count));
  if (input.bad()) reject("cannot read it; give a readable file");
  bytes.resize(had + input.gcount());
  return input.gcount();
}

}  // namespace

Lines::Lines(std::istream& input) : input_(input) {
  append_from(input_, raw_, 3);
  if (raw_ == "\xEF\xBB\xBF") raw_.clear();
  if (raw_.starts_with("\x1F\x8B") || raw_ == "PK\x03")
    reject("it is compressed, or a workbook; unpack it, or save it as CSV");
  if (!raw_.starts_with("\xFF\xFE") && !raw_.starts_with("\xFE\xFF")) return;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) reject("cannot decode UTF-16 here; save it as UTF-8");
  from_utf16_ = converter;
}

Lines::~Lines() {
  if (from_utf16_) iconv_close(*from_utf16_);
}

bool Lines::read_more() {
  text_.erase(0, std::exchange(position_, 0));
  const bool at_end = append_from(input_, raw_, kChunkBytes) == 0;
  if (raw_.empty()) return false;
  if (!from_utf16_) {
    text_ += raw_;
    raw_.clear();
    return true;
  }
  size_t input_left = raw_.size();
  size_t output_left = 2 * raw_.size();
  text_.resize(text_.size() + output_left);
  char* input = raw_.data();
  char* output = text_.data() + text_.size() - output_left;
  // A chunk may end within a character.
  const bool stopped = iconv(*from_utf16_, &input, &input_left, &output, &output_left) == SIZE_MAX;
  if (stopped && (errno != EINVAL || at_end)) reject("cannot decode its UTF-16; save it as UTF-8");
  text_.resize(text_.size() - output_left);
  raw_.erase(0, raw_.size() - input_left);
  return true;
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
