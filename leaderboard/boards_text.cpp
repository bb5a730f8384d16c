#include "base/text_table.hpp"
#include "leaderboard/boards.hpp"

namespace mla {
namespace {

std::string board_text(const Board& board) {
  std::vector<std::string> headings{">rank", "entry", "kind", ">geomean us", ">+-", ">of floor", ">error"};
  for (const std::string& shape : board.shapes) headings.push_back('>' + shape);
  TextTable table(headings);
  std::string remarks;
  for (const BoardRow& row : board.rows) {
    std::vector<std::string> cells{fmt::format("{}{}", row.tied ? "=" : "", row.rank),
                                   row.name,
                                   row.kind,
                                   fmt::format("{:.1f}", row.geomean_us),
                                   fmt::format("{:.1f}%", 100 * row.noise),
                                   fmt::format("{:.0f}%", 100 * row.floor_share),
                                   fmt::format("{:.4f}", row.rel_error)};
    for (const BoardCell& cell : row.cells) {
      cells.push_back(
          fmt::format("{}{:.1f}", board.kv_format == kMixedFormat ? cell.kv_format + ' ' : "", cell.time_us));
    }
    table.add(std::move(cells));
    if (!row.remark.empty()) remarks += printable(fmt::format("{}: {}", row.name, row.remark)) + '\n';
  }
  return printable(fmt::format("{} on {}: {}, {}, mode {}", board.suite, board.device, board.kv_format,
                               board.precision, board.mode)) +
         '\n' + table.text() + remarks;
}

}  // namespace

Json board_row_json(const Board& board, const BoardRow& row) {
  Json shapes = Json::array();
  for (size_t index = 0; index < row.cells.size(); ++index) {
    const BoardCell& cell = row.cells[index];
    shapes.push_back({{"shape", board.shapes[index]},
                      {"median_us", cell.time_us},
                      {"floor_us", cell.floor_us},
                      {"rel_error", cell.rel_error},
                      {"kv_format", cell.kv_format},
                      {"candidate", cell.candidate}});
  }
  return {{"rank", row.rank},
          {"tied", row.tied},
          {"name", row.name},
          {"kind", row.kind},
          {"geomean_us", row.geomean_us},
          {"noise", row.noise},
          {"floor_share", row.floor_share},
          {"rel_error", row.rel_error},
          {"remark", row.remark},
          {"shapes", shapes}};
}

std::string leaderboard_text(const Leaderboard& leaderboard) {
  std::vector<std::string> parts;
  parts.reserve(leaderboard.boards.size() + 1);
  for (const Board& board : leaderboard.boards) parts.push_back(board_text(board));
  std::string rejected;
  for (const Rejection& entry : leaderboard.rejected) {
    rejected +=
        printable(fmt::format("{} ({} on {}{}{}): {}: {}", entry.name, entry.suite, entry.device,
                              entry.shape.empty() ? "" : ", at ", entry.shape, entry.status, entry.reason)) +
        '\n';
  }
  if (!rejected.empty()) parts.push_back("Rejected\n" + rejected);
  return fmt::format("{}", fmt::join(parts, "\n"));
}

Json leaderboard_json(const Leaderboard& leaderboard) {
  Json boards = Json::array();
  for (const Board& board : leaderboard.boards) {
    Json rows = Json::array();
    for (const BoardRow& row : board.rows) rows.push_back(board_row_json(board, row));
    boards.push_back({{"device", board.device},
                      {"backend", board.backend},
                      {"suite", board.suite},
                      {"kv_format", board.kv_format},
                      {"precision", board.precision},
                      {"mode", board.mode},
                      {"entries", rows}});
  }
  Json rejected = Json::array();
  for (const Rejection& entry : leaderboard.rejected) {
    rejected.push_back({{"device", entry.device},
                        {"suite", entry.suite},
                        {"name", entry.name},
                        {"status", entry.status},
                        {"shape", entry.shape},
                        {"reason", entry.reason},
                        {"submitted_at", entry.submitted_at}});
  }
  return {{"boards", boards}, {"rejected", rejected}};
}

}  // namespace mla
