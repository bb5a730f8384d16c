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
};

struct Board {
  std::string device;
  std::string backend;
  std::string suite;
  std::string kv_format;  // or kMixedFormat
  std::string precision;
  std::string mode;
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

std::string leaderboard_text(const Leaderboard& leaderboard);
Json board_row_json(const Board& board, const BoardRow& row);
Json leaderboard_json(const Leaderboard& leaderboard);

}  // namespace mla
