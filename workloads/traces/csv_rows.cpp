// CSV as spreadsheets and scripts write it: any usual separator, quotes, and notes above the header.
#include <algorithm>

#include "workloads/traces/rows.hpp"

namespace mla {
namespace {

constexpr int kMostTitleRows = 50;
constexpr size_t kLongestHeaderBytes = 1 << 16;

// Cuts lines into cells. A quoted cell may go on over several lines.
class Splitter {
 public:
  explicit Splitter(char separator) : separator_(separator) {}

  bool in_quotes() const { return in_quotes_; }

  template <typename Take>
  void split(std::string_view line, Take&& take) {
    for (size_t at = 0; at <= line.size();) {
      if (!in_quotes_) {
        const size_t end = std::min(line.find(separator_, at), line.size());
        const std::string_view cell = without_spaces_around(line.substr(at, end - at));
        if (!cell.starts_with('"')) {
          take(cell);
          at = end + 1;
          continue;
        }
        at = cell.data() - line.data() + 1;
        in_quotes_ = true;
        quoted_.clear();
      }
      at = read_quoted(line, at);
      if (in_quotes_) return;
      const size_t end = std::min(line.find(separator_, at), line.size());
      quoted_ += line.substr(at, end - at);
      take(without_spaces_around(quoted_));
      at = end + 1;
    }
  }

 private:
  // Returns the position after the closing quote.
  size_t read_quoted(std::string_view line, size_t at) {
    for (; at < line.size(); ++at) {
      if (line.substr(at).starts_with("\"\"")) {
        ++at;
      } else if (line[at] == '"') {
        in_quotes_ = false;
        return at + 1;
      }
      quoted_ += line[at];
    }
    quoted_ += ' ';
    if (quoted_.size() > Lines::kLongestBytes) reject("a quote above this line is never closed; close it");
    return at;
  }

  char separator_;
  bool in_quotes_ = false;
  std::string quoted_;
};

class CsvRows final : public Rows {
 public:
  CsvRows(Lines& lines, std::string_view first, const TraceFormat& format) : lines_(lines) {
    find_header(first, format);
    splitter_ = Splitter(separator);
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
        Splitter(mark).split(line->substr(0, kLongestHeaderBytes), [&](std::string_view name) {
          tried.names.emplace_back(name);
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
    const auto take = [&](std::string_view cell) {
      if (index < columns_.size() && columns_[index]) cells.at(*columns_[index]) = cell;
      ++index;
      if (!cell.empty()) filled = index;
    };
    const int64_t start = lines_.number();
    for (splitter_.split(line, take); splitter_.in_quotes();) {
      const auto more = lines_.next();
      if (!more) throw EarlierLine(start, "a quote is never closed; close it");
      splitter_.split(*more, take);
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
  Splitter splitter_{','};
  std::vector<std::optional<Column>> columns_;
  size_t named_ = 0;
};

}  // namespace

std::unique_ptr<Rows> csv_rows(Lines& lines, std::string_view first, const TraceFormat& format) {
  return std::make_unique<CsvRows>(lines, first, format);
}

}  // namespace mla
