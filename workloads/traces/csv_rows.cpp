// CSV as spreadsheets and scripts write it: any usual separator, quotes, and notes above the header.
#include <algorithm>
#include <boost/token_functions.hpp>

#include "workloads/traces/rows.hpp"

namespace mla {
namespace {

constexpr int kMostTitleRows = 50;
constexpr size_t kLongestHeaderBytes = 1 << 16;

// Gives `take` each cell. Returns the text of the last one instead, if its quote is still open.
template <typename Take>
std::optional<std::string> split(std::string_view line, char separator, Take&& take) {
  for (const char *next = line.begin(), *start = next; next != line.end(); start = next) {
    next = std::find(start, line.end(), separator);
    // A quote counts only in a cell that starts with one: elsewhere it may mean inches.
    if (!without_spaces_around({start, next}).starts_with('"')) {
      take({start, next});
      if (next != line.end()) ++next;
      continue;
    }
    std::string cell;
    boost::escaped_list_separator<char>("", {separator}, "\"")(next = start, line.end(), cell);
    if (std::count(start, next, '"') % 2 != 0) return cell;
    take(cell);
  }
  return std::nullopt;
}

class CsvRows final : public Rows {
 public:
  CsvRows(Lines& lines, std::string_view first, const TraceFormat& format) : lines_(lines) {
    find_header(first, format);
  }

  bool next() override {
    while (const auto line = next_filled_line(lines_)) {
      if (read_row(*line)) return true;
    }
    return false;
  }

 private:
  struct Header {
    int64_t line = 0;
    char separator = ',';
    std::vector<std::string> names;
    ptrdiff_t known = 0;
  };

  // The first row with the needed columns. Failing that, the likeliest one is refused.
  void find_header(std::string_view first, const TraceFormat& format) {
    Header best;
    std::optional<std::string_view> line = first;
    for (int row = 0; line && row < kMostTitleRows; ++row, line = next_filled_line(lines_)) {
      for (const char mark : {',', ';', '\t', '|'}) {
        Header tried{lines_.number(), mark};
        split(line->substr(0, kLongestHeaderBytes), mark, [&](std::string_view name) {
          tried.names.emplace_back(without_spaces_around(name));
          tried.known += column_named(plain_name(name), format) ? 1 : 0;
        });
        if (tried.known >= 2 && !adopt(tried, format)) return;
        if (std::pair(tried.known, tried.names.size()) > std::pair(best.known, best.names.size()))
          best = tried;
      }
    }
    throw EarlierLine(best.line, missing_column_message(adopt(best, format).value(), format, best.names));
  }

  // Returns the column that it lacks.
  std::optional<Column> adopt(const Header& row, const TraceFormat& format) {
    header = row.names;
    names = {};
    columns_.clear();
    separator = row.separator;
    for (const std::string& name : header) {
      const std::optional<Column> column = columns_.emplace_back(column_named(plain_name(name), format));
      if (column && !names.at(*column).empty()) refuse_rival_columns(*column, names.at(*column), name);
      if (column) names.at(*column) = name;
      if (!name.empty()) named_ = columns_.size();
    }
    return missing_column(names, format);
  }

  // Returns false for a row of bare separators.
  bool read_row(std::string_view line) {
    for (std::string& cell : cells) cell.clear();
    size_t index = 0;
    size_t filled = 0;  // the cells up to the last that has something
    std::string above;  // what earlier lines hold of a quoted cell
    const auto take = [&](std::string_view text) {
      const std::string_view cell = without_spaces_around(above.empty() ? text : above.append(text));
      if (index < columns_.size() && columns_[index]) cells.at(*columns_[index]) = cell;
      ++index;
      if (!cell.empty()) filled = index;
      above.clear();
    };
    const int64_t start = lines_.number();
    for (auto open = split(line, separator, take); open;) {
      above.append(*open).append(" ");
      const auto more = lines_.next();
      if (!more || above.size() > Lines::kLongestBytes)
        throw EarlierLine(start, "a quote is never closed; close it");
      open = split(std::string("\"").append(*more), separator, take);
    }
    if (filled > named_) {
      reject(
          "the row has {} cells and the header {}; quote a value that holds a '{}', such as a number with a "
          "decimal or thousands comma",
          filled, named_, separator);
    }
    return filled > 0;
  }

  Lines& lines_;
  std::vector<std::optional<Column>> columns_;
  size_t named_ = 0;
};

}  // namespace

std::unique_ptr<Rows> csv_rows(Lines& lines, std::string_view first, const TraceFormat& format) {
  return std::make_unique<CsvRows>(lines, first, format);
}

}  // namespace mla
