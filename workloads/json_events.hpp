#pragma once

#include <rapidjson/reader.h>

#include <string_view>

namespace mla {

// The base of a RapidJSON handler for what people and Python write: JSON with comments, NaN and Infinity.
// Numbers come as they were written, to RawNumber or else to String.
template <typename Handler>
class JsonEvents : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
 public:
  rapidjson::ParseResult parse(std::string_view text) {
    constexpr unsigned kFlags = rapidjson::kParseCommentsFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseIterativeFlag;
    rapidjson::MemoryStream bytes(text.data(), text.size());
    rapidjson::EncodedInputStream<rapidjson::UTF8<>, rapidjson::MemoryStream> stream(bytes);
    return reader_.Parse<kFlags>(stream, static_cast<Handler&>(*this));
  }

 private:
  friend Handler;
  JsonEvents() = default;

  rapidjson::Reader reader_;
};

}  // namespace mla
