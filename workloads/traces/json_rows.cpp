// JSON Lines, parsed as events so that no tree is built. A nested field is named by its path, as in
// "usage.prompt_tokens".
#include <unordered_map>

#include "workloads/json_events.hpp"
#include "workloads/traces/rows.hpp"

namespace mla {
namespace {

constexpr size_t kMostDepth = 32;
constexpr size_t kLongestName = 256;
constexpr size_t kMostNames = 1024;

class JsonRows final : public Rows, public JsonEvents<JsonRows> {
 public:
  JsonRows(Lines& lines, std::string_view first, TraceFormat format)
      : lines_(lines), format_(std::move(format)) {
    read(first);
    if (const auto column = missing_column(names, format_))
      reject("{}", missing_column_message(*column, format_, header));
  }

  bool next() override {
    if (std::exchange(holds_first_, false)) return true;
    const auto line = next_filled_line(lines_);
    if (line) read(*line);
    return line.has_value();
  }

  // NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-*): RapidJSON's interface
  bool Bool(bool value) { return add(value ? "true" : "false"); }
  bool String(const char* text, unsigned size, bool /*copy*/) {
    return add(without_spaces_around({text, size}));
  }
  bool StartObject() { return enter(); }
  bool EndObject(unsigned /*size*/) { return leave(); }

  bool StartArray() {
    if (column_ && *column_ != kBlocksColumn) reject("{} is a list; give a single value", shortened(path_));
    ++open_lists_;
    return enter();
  }

  bool EndArray(unsigned /*size*/) {
    --open_lists_;
    return leave();
  }

  bool Key(const char* name, unsigned size, bool /*copy*/) {
    column_.reset();
    if (open_lists_ > 0) return true;
    path_.resize(path_sizes_.back());
    if (!path_.empty()) path_ += '.';
    path_.append(name, std::min<size_t>(size, kLongestName));
    column_ = column_of_path();
    if (!column_) return true;
    if (std::exchange(seen_.at(*column_), true)) refuse_rival_columns(*column_, names.at(*column_), path_);
    names.at(*column_) = path_;
    return true;
  }
  // NOLINTEND(readability-identifier-naming,bugprone-derived-method-*)

 private:
  void read(std::string_view line) {
    for (std::string& cell : cells) cell.clear();
    seen_ = {};
    path_.clear();
    column_.reset();
    if (const rapidjson::ParseResult result = parse(line); result.IsError())
      reject("not valid JSON near character {}; write one whole object on each line", result.Offset() + 1);
  }

  std::optional<Column> column_of_path() {
    if (const auto known = columns_.find(path_); known != columns_.end()) return known->second;
    const std::optional<Column> column = column_named(plain_name(path_), format_);
    if (columns_.size() < kMostNames) columns_.emplace(header.emplace_back(path_), column);
    return column;
  }

  bool add(std::string_view text) {
    if (!column_) return true;
    std::string& cell = cells.at(*column_);
    if (!cell.empty()) cell += ' ';
    cell += text;
    return true;
  }

  bool enter() {
    if (path_sizes_.size() == kMostDepth) reject("it nests deeper than the limit of {} levels", kMostDepth);
    path_sizes_.push_back(path_.size());
    return true;
  }

  bool leave() {
    path_sizes_.pop_back();
    return true;
  }

  Lines& lines_;
  TraceFormat format_;
  bool holds_first_ = true;
  std::unordered_map<std::string, std::optional<Column>> columns_;  // by path
  std::string path_;
  std::vector<size_t> path_sizes_;
  int open_lists_ = 0;
  std::optional<Column> column_;
  ByColumn<bool> seen_{};
};

}  // namespace

std::unique_ptr<Rows> json_rows(Lines& lines, std::string_view first, const TraceFormat& format) {
  return std::make_unique<JsonRows>(lines, first, format);
}

}  // namespace mla
