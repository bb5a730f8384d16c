// From a shape file's bytes to its YAML nodes, within limits that yaml-cpp does not have.
#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <sstream>

#include "base/files.hpp"
#include "base/json.hpp"
#include "workloads/shapes/yaml.hpp"

namespace mla {
namespace {

constexpr size_t kDocumentLimitBytes = 1 << 20;
constexpr size_t kMostNodes = 200000;
constexpr size_t kMostNesting = 32;
constexpr int kMostDocuments = 16;  // After a stray comma yaml-cpp finds empty ones for ever.

// Undoes what old editors and copying from a page do to a file. Every line keeps its number.
std::string tidied(const std::string& text) {
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  std::string result;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line, line_end);) {
    if (line.starts_with("```")) line.clear();
    for (size_t at = 0; at < line.size(); ++at) {
      const bool no_break_space = line.compare(at, 2, "\xC2\xA0") == 0;
      result += no_break_space ? ' ' : line[at];
      at += no_break_space ? 1 : 0;
    }
    result += '\n';
  }
  return result;
}

// JSON escapes a character beyond 16 bits as two halves, which yaml-cpp refuses.
std::string with_surrogates_joined(std::string_view text) {
  constexpr size_t kPairLength = 12;
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const std::string_view pair = text.substr(at, kPairLength);
    const Json character =
        pair.starts_with("\\u") ? Json::parse(fmt::format("\"{}\"", pair), nullptr, false) : Json();
    if (character.is_string() && static_cast<uint8_t>(character.get<std::string>().front()) >= 0xF0) {
      result += character.get<std::string>();
      at += kPairLength;
    } else {
      const size_t kept = pair.starts_with("\\\\") ? 2 : 1;
      result += pair.substr(0, kept);
      at += kept;
    }
  }
  return result;
}

bool is_digits(const std::string& text, size_t least, size_t most) {
  return text.size() >= least && text.size() <= most &&
         text.find_first_not_of("0123456789") == std::string::npos;
}

// To YAML, [8,192] is two numbers. It is doubted where they spell a power of two, or where the list has
// spaces after its other commas. [64,128] passes.
class CommaWatch {
 public:
  // Returns the doubtful text, if there is any so far.
  std::optional<std::string> see(int position, const std::string& text) {
    const bool tight = position == end_ + 1;
    const bool groups = tight && is_digits(last_, 1, 3) && is_digits(text, 3, 3);
    if (groups) grouped_ = last_ + ',' + text;
    const bool power_of_two = groups && last_[0] != '0' && std::has_single_bit(std::stoul(last_ + text));
    spaced_ = spaced_ || (!tight && !last_.empty());
    careless_ = careless_ || (tight && !groups);
    last_ = text.substr(0, 8);
    end_ = position + std::ssize(text);
    return power_of_two || (spaced_ && !careless_) ? grouped_ : std::nullopt;
  }

 private:
  std::string last_;
  int64_t end_ = -2;
  std::optional<std::string> grouped_;
  bool spaced_ = false;
  bool careless_ = false;
};

class Surveyor final : public YAML::EventHandler {
 public:
  explicit Surveyor(std::string file) : file_(std::move(file)) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (++documents_ > kMostDocuments)
      refuse(mark, "not valid YAML, or many documents; remove any stray ',' or '---'");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override { count(mark); }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override { count(mark); }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& text) override {
    count(mark);
    if (open_.empty() || !open_.back().is_list) return;
    if (const auto doubtful = open_.back().commas.see(mark.pos, text)) {
      refuse(mark, fmt::format("'{}' could be two numbers, or one with a thousands comma; put a space after "
                               "the comma, or remove it",
                               *doubtful));
    }
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, true);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, false);
  }
  void OnSequenceEnd() override { open_.pop_back(); }
  void OnMapEnd() override { open_.pop_back(); }

  [[noreturn]] void refuse_size(const YAML::Mark& mark) const {
    refuse(mark,
           fmt::format("the file has more than {} keys and values; use ranges, or split it", kMostNodes));
  }

 private:
  struct Collection {
    bool is_list;
    CommaWatch commas;
  };

  [[noreturn]] void refuse(const YAML::Mark& mark, const std::string& why) const {
    reject("{}:{}: {}", file_, mark.line + 1, why);
  }

  void count(const YAML::Mark& mark) {
    if (++nodes_ > kMostNodes) refuse_size(mark);
  }

  void open(const YAML::Mark& mark, bool is_list) {
    count(mark);
    if (open_.size() == kMostNesting)
      refuse(mark,
             fmt::format("lists and maps are nested more than {} deep; check the brackets", kMostNesting));
    open_.push_back({is_list, {}});
  }

  std::string file_;
  int documents_ = 0;
  size_t nodes_ = 0;
  std::vector<Collection> open_;
};

std::vector<YAML::Node> load_yaml_documents(const std::filesystem::path& path) {
  const std::string content = read_text_file(path, kDocumentLimitBytes);
  if (content.find('\0') != std::string::npos)
    reject("{}:1: not text, or UTF-16 without a byte-order mark; save it as UTF-8", path.string());
  const std::string text = with_surrogates_joined(tidied(content));
  Surveyor surveyor(path.string());
  // The scanner holds all that is within brackets before the surveyor sees any of it.
  const auto starts_node = [](char letter) {
    return std::string_view("[{,:").find(letter) != std::string_view::npos;
  };
  if (static_cast<size_t>(std::ranges::count_if(text, starts_node)) > kMostNodes) surveyor.refuse_size({});
  try {
    std::istringstream stream(text);
    for (YAML::Parser parser(stream); parser.HandleNextDocument(surveyor);) {
    }
    return YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    reject("{}:{}: not valid YAML: {}; check brackets and indentation, and indent with spaces", path.string(),
           error.mark.line + 1, error.msg);
  }
}

}  // namespace

YamlValue YamlValue::load(const std::filesystem::path& path) {
  const auto file = std::make_shared<File>(File{path.string()});
  std::vector<YamlValue> values;
  for (const YAML::Node& document : load_yaml_documents(path)) {
    if (!document.IsNull()) values.push_back({document, file, "the file", document.Mark().line});
  }
  if (values.empty()) reject("{}:1: the file is empty; give at least batch and kv_len", path.string());
  if (values.size() > 1)
    values[1].refuse("a second YAML document starts here; list both under one `workloads`");
  return values.front();
}

}  // namespace mla
