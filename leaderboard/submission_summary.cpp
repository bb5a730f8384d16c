#include "leaderboard/submission_summary.hpp"

#include <algorithm>

#include "base/terminal.hpp"

namespace mla {
namespace {

bool is_row_of(const Attempt& attempt, const Board& board, const BoardRow& row) {
  const EntryRecord& entry = attempt.records.front();
  return attempt.accepted() && row.name == entry.name && row.kind == entry.kind &&
         board.mode == kModes.of(attempt.mode) && !board.outdated;
}

}  // namespace

Json submission_json(const Submission& submission, const Leaderboard& leaderboard) {
  Json entries = Json::array();
  for (const Attempt& attempt : submission.attempts) {
    const EntryRecord& entry = attempt.records.front();
    Json rankings = Json::array();
    for (const Board& board : leaderboard.boards) {
      for (const BoardRow& row : board.rows) {
        if (!is_row_of(attempt, board, row)) continue;
        rankings.push_back(
            {{"kv_format", board.kv_format}, {"precision", board.precision}, {"mode", board.mode}});
        rankings.back().update(board_row_json(board, row));
      }
    }
    entries.push_back({{"name", entry.name},
                       {"kind", entry.kind},
                       {"status", kStatuses.of(entry.status)},
                       {"shape", entry.failed_on},
                       {"reason", attempt.accepted() ? "" : entry.remark},
                       {"rankings", rankings}});
  }
  return {{"accepted", submission.accepted()},
          {"plugin", submission.plugin.empty() ? Json() : Json(submission.plugin.string())},
          {"entries", entries}};
}

std::string submission_text(const Submission& submission, const Leaderboard& leaderboard) {
  Leaderboard own{leaderboard.boards, {}};
  std::erase_if(own.boards, [&](const Board& board) {
    return std::ranges::none_of(submission.attempts, [&](const Attempt& attempt) {
      return std::ranges::any_of(board.rows,
                                 [&](const BoardRow& row) { return is_row_of(attempt, board, row); });
    });
  });
  std::string text = own.boards.empty() ? "" : leaderboard_text(own) + '\n';
  for (const Attempt& attempt : submission.attempts) {
    const EntryRecord& entry = attempt.records.front();
    text += attempt.accepted()
                ? styled(Style::kGood, entry.name + " is accepted")
                : styled(Style::kBad, entry.name + " is rejected") +
                      printable(fmt::format("{}{}: {}: {}", entry.failed_on.empty() ? "" : " at ",
                                            entry.failed_on, kStatuses.of(entry.status), entry.remark));
    text += '\n';
  }
  return text;
}

}  // namespace mla
