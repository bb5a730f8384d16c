#pragma once

#include <istream>
#include <optional>
#include <string>
#include <string_view>

#include "base/text_decoder.hpp"

namespace mla {

// The lines of a stream of text, with any line ending. It holds a chunk and a line, however long the stream
// is.
class Lines {
 public:
  static constexpr size_t kLongestBytes = 16 << 20;

  explicit Lines(std::istream& input);

  // It holds until the next call.
  std::optional<std::string_view> next();
  int64_t number() const { return number_; }  // of the latest line, from 1

 private:
  bool read_more();

  std::istream& input_;
  TextDecoder decoder_;
  std::string text_;
  size_t position_ = 0;
  bool after_return_ = false;
  int64_t number_ = 0;
};

}  // namespace mla
