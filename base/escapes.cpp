#include "base/escapes.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/terminal.hpp"

namespace mla {
namespace {

using Swaps = std::initializer_list<std::pair<std::string_view, std::string_view>>;

std::string swapped(std::string_view text, Swaps swaps) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto* swap =
        std::ranges::find_if(swaps, [&](const auto& entry) { return text.starts_with(entry.first); });
    result += swap == swaps.end() ? text.substr(0, 1) : swap->second;
    text.remove_prefix(swap == swaps.end() ? 1 : swap->first.size());
  }
  return result;
}

}  // namespace

std::string plain_line(const std::string& text) { return Json::parse(json_text(printable(text))); }

std::string xml_text(const std::string& text) {
  return swapped(plain_line(text), {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&apos;"},
                                    {"\xEF\xBF\xBE", "\uFFFD"},
                                    {"\xEF\xBF\xBF", "\uFFFD"}});
}

std::string markdown_text(const std::string& text) {
  std::string escaped;
  for (const char letter : plain_line(text)) {
    if (std::string_view("\\`*_[]|~$").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  // GitHub links addresses, mentions and issue numbers after it has undone escapes. A word joiner stops that.
  return swapped(escaped, {{"&", "&amp;"},
                           {"<", "&lt;"},
                           {">", "&gt;"},
                           {"@", "@&#8288;"},
                           {"#", "#&#8288;"},
                           {"://", ":&#8288;//"},
                           {"www.", "www&#8288;."}});
}

std::string shell_command(std::vector<std::string> words) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_-./=,:+").find(letter) != std::string_view::npos;
  };
  for (std::string& word : words) {
    if (word.empty() || !std::ranges::all_of(word, is_plain))
      word = "'" + swapped(word, {{"'", R"('\'')"}}) + "'";
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::string script_json(const Json& value) {
  return swapped(json_text(value), {{"<", "\\u003c"}, {">", "\\u003e"}});
}

}  // namespace mla
