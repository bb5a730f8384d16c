#include "workloads/traces/rows.hpp"

#include <algorithm>

namespace mla {

Publisher publisher_of(const Rows& rows) {
  const std::string prompt = plain_name(rows.names[kPromptColumn]);
  if (prompt == "requesttokens") return Publisher::kBurstGpt;
  if (prompt != "inputlength" || plain_name(rows.names[kTimeColumn]) != "timestamp") return Publisher::kOther;
  return std::ranges::count(rows.header, "parentchatid", plain_name) > 0 ? Publisher::kBailian
                                                                         : Publisher::kMooncake;
}

std::string_view without_spaces_around(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
  while (!text.empty() && (is_space(text.front()) || text.starts_with(kNoBreakSpace)))
    text.remove_prefix(is_space(text.front()) ? 1 : kNoBreakSpace.size());
  while (!text.empty() && (is_space(text.back()) || text.ends_with(kNoBreakSpace)))
    text.remove_suffix(is_space(text.back()) ? 1 : kNoBreakSpace.size());
  return text;
}

std::optional<std::string_view> next_filled_line(Lines& lines) {
  while (const auto line = lines.next()) {
    const std::string_view content = without_spaces_around(*line);
    // A bare '#' may start a cell, such as "#12" or a spreadsheet's "#N/A".
    const bool is_comment = content == "#" || content.starts_with("# ") || content.starts_with("//");
    if (!content.empty() && !is_comment) return line;
  }
  return std::nullopt;
}

std::string shortened(std::string_view text) {
  constexpr size_t kLongest = 48;
  return text.size() <= kLongest ? std::string(text) : fmt::format("{}...", text.substr(0, kLongest));
}

std::optional<Column> missing_column(const ByColumn<std::string>& names, const TraceFormat& format) {
  for (const Column column : {kPromptColumn, kOutputColumn, kTimeColumn, kBlocksColumn, kPriorityColumn}) {
    const bool needed =
        column == kPromptColumn || column == kOutputColumn || !format.columns.at(column).empty();
    if (needed && names.at(column).empty()) return column;
  }
  return std::nullopt;
}

std::string missing_column_message(Column column, const TraceFormat& format,
                                   const std::vector<std::string>& present) {
  constexpr size_t kMostNamed = 12;
  std::vector<std::string> listed;
  for (size_t index = 0; index < std::min(present.size(), kMostNamed); ++index)
    listed.push_back(fmt::format("'{}'", shortened(present[index])));
  if (!format.columns.at(column).empty()) {
    return fmt::format("there is no column '{}'; the columns are {}", format.columns.at(column),
                       fmt::join(listed, ", "));
  }
  return fmt::format(
      "unknown columns {}: none is a usual name for the {} tokens, like {}; name it with --columns {}=NAME, "
      "or "
      "with `columns` in a shape file",
      fmt::join(listed, ", "), kColumns.of(column),
      column == kPromptColumn ? "ContextTokens or input_length" : "GeneratedTokens or output_length",
      kColumns.of(column));
}

void refuse_rival_columns(Column column, const std::string& first, const std::string& second) {
  reject("both '{}' and '{}' could be the {} column; keep one, or choose with --columns or `columns`",
         shortened(first), shortened(second), kColumns.of(column));
}

}  // namespace mla
