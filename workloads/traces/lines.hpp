#pragma once

#include <iconv.h>

#include <istream>
#include <optional>
#include <string>
#include <string_view>

namespace mla {

// The lines of a stream of UTF-8, or of UTF-16 with a byte-order mark, with any line ending. It holds a
// chunk and a line, however long the stream is.
class Lines {
 public:
  static constexpr size_t kLongestBytes = 16 << 20;

  explicit Lines(std::istream& input);
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines();

  // It holds until the next call.
  std::optional<std::string_view> next();
  int64_t number() const { return number_; }  // of the latest line, from 1

 private:
  bool read_more();

  std::istream& input_;
  std::optional<iconv_t> from_utf16_;
  std::string raw_;  // read, and not yet decoded
  std::string text_;
  size_t position_ = 0;
  bool after_return_ = false;
  int64_t number_ = 0;
};

}  // namespace mla
