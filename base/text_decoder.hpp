#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace mla {

// Turns a text file, as any system saves it, into UTF-8 without a byte-order mark, a piece at a time.
class TextDecoder {
 public:
  // The first piece tells the encoding, so it needs four bytes if the file has them. Returns false for broken
  // UTF-16. Bytes that are no UTF-8 pass, since they may stand in a part that nobody reads.
  bool append(std::string_view piece, bool is_last, std::string& text);

 private:
  bool started_ = false;
  std::shared_ptr<void> converter_;  // iconv's; none for UTF-8
  std::string undecoded_;            // A piece may end within a character.
};

}  // namespace mla
