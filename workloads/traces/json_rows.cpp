// JSON Lines, parsed as events so that no tree is built. A nested field is named by its path, as in
// "usage.prompt_tokens".
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "workloads/python_json.hpp"
#include "workloads/traces/rows.hpp"

namespace mla {
namespace {

constexpr size_t kMostDepth = 32;
constexpr size_t kLongestName = 256;
constexpr size_t kMostNames = 1024;

class JsonRows final : public Rows, public nlohmann::json::json_sax_t {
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

  bool null() override { return true; }
  bool boolean(bool value) override { return add(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return !column_ || add(fmt::format_int(value).c_str()); }
  bool number_unsigned(uint64_t value) override { return !column_ || add(fmt::format_int(value).c_str()); }
  bool number_float(double /*value*/, const std::string& written) override { return add(written); }
  bool string(std::string& value) override { return add(without_spaces_around(value)); }
  bool binary(binary_t& /*value*/) override { return true; }

  bool start_object(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }

  bool start_array(size_t /*size*/) override {
    if (column_ && *column_ != kBlocksColumn) reject("{} is a list; give a single value", shortened(path_));
    ++open_lists_;
    return enter();
  }

  bool end_array() override {
    --open_lists_;
    return leave();
  }

  bool key(std::string& name) override {
    column_.reset();
    if (open_lists_ > 0) return true;
    path_.resize(path_sizes_.back());
    if (!path_.empty()) path_ += '.';
    path_.append(name, 0, kLongestName);
    column_ = column_of_path();
    if (!column_) return true;
    if (std::exchange(seen_.at(*column_), true)) refuse_rival_columns(*column_, names.at(*column_), path_);
    names.at(*column_) = path_;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    reject("not valid JSON near character {}; write one whole object on each line", position);
  }

 private:
  void read(std::string_view line) {
    for (std::string& cell : cells) cell.clear();
    seen_ = {};
    path_.clear();
    column_.reset();
    const std::optional<std::string> quoted = with_non_finite_quoted(line);
    nlohmann::json::sax_parse(quoted ? std::string_view(*quoted) : line, this);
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
