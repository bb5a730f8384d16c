#include "spec/spelling.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <map>
#include <sstream>

#include "spec/fields.hpp"

namespace mla {
namespace {

using Synonyms = std::map<std::string, std::string>;

std::string canonical(const Synonyms& synonyms, const std::string& text) {
  std::string name = lower_case(trimmed(text));
  std::ranges::replace_if(
      name, [](char letter) { return letter == '-' || letter == ' '; }, '_');
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  const auto found = synonyms.find(name);
  return found == synonyms.end() ? name : found->second;
}

}  // namespace

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

std::vector<std::string> words_in(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string canonical_key(const std::string& text) {
  static const Synonyms synonyms = [] {
    Synonyms all{{"tensor_parallel_size", "tp"},
                 {"tp_size", "tp"},
                 {"num_layers", "layers"},
                 {"num_hidden_layers", "layers"}};
    for (const Field& field : all_fields()) {
      for (const std::string& word : words_in(field.synonyms)) all[word] = field.name;
    }
    return all;
  }();
  return canonical(synonyms, text);
}

std::string canonical_value(const std::string& text) {
  static const Synonyms synonyms = [] {
    Synonyms all;
    for (int format = 0; format < kFormatCount; ++format) {
      for (const std::string& word : words_in(format_of(format).synonyms)) all[word] = format_of(format).name;
    }
    return all;
  }();
  return canonical(synonyms, text);
}

std::optional<double> parse_real(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

int64_t parse_whole(const std::string& text, int64_t most) {
  std::string digits = lower_case(trimmed(text));
  const double unit = digits.ends_with('k') ? 1 << 10 : digits.ends_with('m') ? 1 << 20 : 1;
  if (unit > 1) digits = trimmed(digits.substr(0, digits.size() - 1));
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  const std::string shown = text.substr(0, 40);
  if (digits.size() > 1 && digits[0] == '0' && std::isdigit(static_cast<unsigned char>(digits[1])) != 0) {
    reject("'{}' could be octal, or the end of a number with a thousands comma; write it without either",
           shown);
  }
  if (unit == 1 && digits.size() > 4 && digits[digits.size() - 4] == '.' &&
      digits.find('e') == std::string::npos) {
    reject("'{}' could have a decimal point or a thousands point; write plain digits", shown);
  }
  if (digits.find(',') != std::string::npos)
    reject("'{}' could have a thousands comma or be a list; write plain digits, or [a, b]", shown);
  const std::optional<double> value = parse_real(digits);
  if (!value || *value * unit != std::floor(*value * unit))
    reject("'{}' is not a whole number; write one like 4096 or 4k", shown);
  if (std::abs(*value * unit) > static_cast<double>(most))
    reject("'{}' is too large; use at most {}", shown, most);
  return static_cast<int64_t>(*value * unit);
}

}  // namespace mla
