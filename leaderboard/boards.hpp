// Submitted entries, the built-in kernels and the tuned table, ranked. Names and reasons come from outside.
#pragma once

#include "store/entries.hpp"

namespace mla {

inline constexpr const char* kMixedFormat = "mixed";

struct BoardCell {
  double time_us;
  double floor_us;
  double rel_error;
  double noise;           // the standard error of the time, relative
  std::string kv_format;  // that it read
  std::string candidate;  // the kernel and its parameters
};

// A built-in row has no author and no hash.
struct RowOrigin {
  std::string author;
  std::string date;    // ISO 8601, in UTC
  std::string hash;    // of the entry's content
  std::string commit;  // of the folder that it was submitted from
};

// A submission of the same name to the same contest, which may have been for another board.
struct EarlierVersion {
  RowOrigin origin;
  std::string status;
  std::string mode;
  int method_version;
  std::optional<double> geomean_us;  // These three are empty for a rejection.
  std::string kv_format;
  std::string precision;
};

struct BoardRow {
  std::string name;
  std::string kind;  // python, plugin, source, built-in or table
  std::string remark;
  std::vector<BoardCell> cells;  // one for each of the board's shapes
  int rank = 0;                  // from 1; rows that tie share one
  bool tied = false;
  double geomean_us = 0;
  double noise = 0;        // of the geomean
  double floor_share = 0;  // the floor's geomean over the row's; 1 is as fast as reading the bytes
  double rel_error = 0;    // the worst
  RowOrigin origin;
  std::vector<EarlierVersion> earlier;  // oldest first
};

struct Board {
  std::string device;
  std::string backend;
  std::string suite;
  std::string kv_format;  // or kMixedFormat
  std::string precision;
  std::string mode;
  int method_version;
  bool outdated;  // The device and mode have another method by now.
  std::vector<std::string> shapes;
  std::vector<BoardRow> rows;  // fastest first
};

struct Rejection {
  std::string device;
  std::string suite;
  std::string name;
  std::string status;
  std::string shape;  // empty if it never came to one
  std::string reason;
  std::string submitted_at;
  std::string author;
};

struct Leaderboard {
  std::vector<Board> boards;
  std::vector<Rejection> rejected;
};

// Empty fields match anything.
struct BoardFilter {
  TableFilter series;  // the label only chooses whose tuning the built-in rows show; by default the latest
  std::string suite;
  std::string kv_format;
  std::string precision;
  std::string only;  // a contest_key
};

// Equal for runs whose entries compete: one suite, with the same shapes, on one kind of device.
std::string contest_key(const DeviceDescription& device, const std::string& suite,
                        const std::vector<Problem>& problems);

Leaderboard build_leaderboard(const Store& store, const BoardFilter& filter = {});

// Fills in each row's figures from its cells, sorts the rows and ranks them.
void rank_rows(std::vector<BoardRow>& rows);

struct BoardStyle {
  bool markdown = false;
  bool history = false;
};

std::string leaderboard_text(const Leaderboard& leaderboard, const BoardStyle& style = {});
Json board_row_json(const Board& board, const BoardRow& row);
Json leaderboard_json(const Leaderboard& leaderboard);

}  // namespace mla
