#include "base/text_decoder.hpp"

#include <iconv.h>
#include <rapidjson/encodedstream.h>

#include <array>
#include <cerrno>
#include <utility>

namespace mla {

bool TextDecoder::append(std::string_view piece, bool is_last, std::string& text) {
  if (!std::exchange(started_, true)) {
    // Both are by rapidjson::UTFType.
    static constexpr std::array kEncodings{"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};
    static constexpr std::array<size_t, 5> kMarkBytes{3, 2, 2, 4, 4};
    const std::string start = std::string(piece.substr(0, 4)) + "    ";
    rapidjson::MemoryStream bytes(start.data(), start.size());
    const rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> encoded(bytes);
    if (encoded.HasBOM()) piece.remove_prefix(kMarkBytes.at(encoded.GetType()));
    if (encoded.GetType() != rapidjson::kUTF8) {
      iconv_t converter = iconv_open("UTF-8", kEncodings.at(encoded.GetType()));
      if (reinterpret_cast<intptr_t>(converter) == -1) return false;
      converter_.reset(converter, iconv_close);
    }
  }
  (converter_ ? undecoded_ : text) += piece;
  if (undecoded_.empty()) return true;
  size_t input_left = undecoded_.size();
  size_t output_left = 2 * input_left;
  text.resize(text.size() + output_left);
  char* input = undecoded_.data();
  char* output = text.data() + text.size() - output_left;
  const bool whole = iconv(converter_.get(), &input, &input_left, &output, &output_left) != SIZE_MAX;
  text.resize(text.size() - output_left);
  undecoded_.erase(0, undecoded_.size() - input_left);
  return whole || (errno == EINVAL && !is_last);
}

}  // namespace mla
