// The rows of a trace as text, whatever kind of file they come from.
#pragma once

#include <memory>
#include <vector>

#include "workloads/traces/format.hpp"
#include "workloads/traces/lines.hpp"

namespace mla {

class Rows {
 public:
  Rows() = default;
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  virtual ~Rows() = default;

  // Fills in `cells`. Returns false at the end. Refusals leave the place to the caller.
  virtual bool next() = 0;

  std::vector<std::string> header;  // all names, or those that JSON Lines have shown so far
  ByColumn<std::string> names;      // as the file has them; empty for a column that it lacks
  ByColumn<std::string> cells;      // a list's items are separated by spaces
  char separator = ',';             // which hints at the decimal mark
};

// The public formats that have conventions of their own. Qwen-Bailian has Mooncake's columns, and more.
enum class Publisher : uint8_t { kOther, kMooncake, kBailian, kBurstGpt };
Publisher publisher_of(const Rows& rows);

// A refusal that belongs to an earlier line than the latest.
class EarlierLine : public Error {
 public:
  EarlierLine(int64_t number, const std::string& message)
      : Error(MLA_ERROR_INVALID_ARGUMENT, message), line(number) {}
  int64_t line;
};

// Both get the first line that is not blank or a comment.
std::unique_ptr<Rows> csv_rows(Lines& lines, std::string_view first, const TraceFormat& format);
std::unique_ptr<Rows> json_rows(Lines& lines, std::string_view first, const TraceFormat& format);

// The next line that is not blank or a comment.
std::optional<std::string_view> next_filled_line(Lines& lines);
std::string_view without_spaces_around(std::string_view text);
std::string shortened(std::string_view text);  // for quoting in a message

// The first column that a trace must have and `names` lacks.
std::optional<Column> missing_column(const ByColumn<std::string>& names, const TraceFormat& format);
std::string missing_column_message(Column column, const TraceFormat& format,
                                   const std::vector<std::string>& present);
[[noreturn]] void refuse_rival_columns(Column column, const std::string& first, const std::string& second);

}  // namespace mla
