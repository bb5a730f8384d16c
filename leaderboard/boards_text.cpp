#include "base/escapes.hpp"
#include "base/text_table.hpp"
#include "leaderboard/boards.hpp"

namespace mla {
namespace {

constexpr size_t kShownHashDigits = 8;
constexpr size_t kFirstShapeColumn = 9;

// The first row has the headings, as TextTable takes them.
using Cells = std::vector<std::vector<std::string>>;

std::string title_of(const Board& board) {
  return fmt::format(
      "{} on {}: {}, {}, mode {}{}", board.suite, board.device, board.kv_format, board.precision, board.mode,
      board.outdated ? fmt::format(", by the earlier timing method {}", board.method_version) : "");
}

Cells ranking_cells(const Board& board) {
  Cells rows{{">rank", "entry", "kind", "author", "date", ">geomean us", ">+-", ">of floor", ">error"}};
  for (const std::string& shape : board.shapes) rows.front().push_back('>' + shape);
  for (const BoardRow& row : board.rows) {
    rows.push_back({fmt::format("{}{}", row.tied ? "=" : "", row.rank), row.name, row.kind, row.origin.author,
                    row.origin.date.substr(0, row.origin.date.find('T')),
                    fmt::format("{:.1f}", row.geomean_us), fmt::format("{:.1f}%", 100 * row.noise),
                    fmt::format("{:.0f}%", 100 * row.floor_share), fmt::format("{:.4f}", row.rel_error)});
    for (const BoardCell& cell : row.cells) {
      rows.back().push_back(
          fmt::format("{}{:.1f}", board.kv_format == kMixedFormat ? cell.kv_format + ' ' : "", cell.time_us));
    }
  }
  return rows;
}

// What keeps its time from being compared with the board's.
std::string remark_on(const EarlierVersion& version, const Board& board) {
  if (!version.geomean_us) return "rejected: " + version.status;
  std::vector<std::string> parts;
  if (version.kv_format != board.kv_format) parts.push_back(version.kv_format);
  if (version.precision != board.precision) parts.push_back(version.precision);
  if (version.mode != board.mode) {
    parts.push_back("mode " + version.mode);
  } else if (version.method_version != board.method_version) {
    parts.push_back(fmt::format("timing method {}", version.method_version));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Cells history_cells(const Board& board) {
  Cells rows{{"entry", "submitted", "author", "hash", "commit", ">geomean us", "remark"}};
  for (const BoardRow& row : board.rows) {
    const auto add = [&](const RowOrigin& origin, std::optional<double> time_us, const std::string& remark) {
      rows.push_back({row.name, origin.date, origin.author, origin.hash.substr(0, kShownHashDigits),
                      origin.commit, time_us ? fmt::format("{:.1f}", *time_us) : "", remark});
    };
    for (const EarlierVersion& version : row.earlier)
      add(version.origin, version.geomean_us, remark_on(version, board));
    if (!row.origin.hash.empty()) add(row.origin, row.geomean_us, "on the board");
  }
  return rows;
}

// The parts of a page, in one markup.
struct Markup {
  std::string (*heading)(const std::string&);
  std::string (*table)(const Cells&);
  std::string (*item)(const std::string&);
  const char* before_items;
};

std::string terminal_line(const std::string& text) { return printable(text) + '\n'; }

std::string terminal_table(const Cells& rows) {
  TextTable table(rows.front(), 2);  // The rank and the entry, or the entry and its date.
  table.group_from(kFirstShapeColumn);
  for (const auto& row : std::span(rows).subspan(1)) table.add(row);
  return table.text();
}

std::string markdown_table(const Cells& rows) {
  const auto line = [](std::vector<std::string> cells) {
    std::ranges::transform(cells, cells.begin(), markdown_text);
    return fmt::format("| {} |\n", fmt::join(cells, " | "));
  };
  std::vector<std::string> headings = rows.front();
  std::string rule = "|";
  for (std::string& heading : headings) {
    rule += heading.starts_with('>') ? "--:|" : "---|";
    if (heading.starts_with('>')) heading.erase(0, 1);
  }
  std::string text = line(headings) + rule + '\n';
  for (const auto& row : std::span(rows).subspan(1)) text += line(row);
  return text;
}

constexpr Markup kTerminal{[](const std::string& text) { return styled(Style::kHeading, text) + '\n'; },
                           terminal_table, terminal_line, ""};
constexpr Markup kMarkdown{[](const std::string& text) { return "### " + markdown_text(text) + "\n\n"; },
                           markdown_table,
                           [](const std::string& text) { return "- " + markdown_text(text) + '\n'; }, "\n"};

Json origin_json(const RowOrigin& origin) {
  return {{"author", origin.author}, {"date", origin.date}, {"hash", origin.hash}, {"commit", origin.commit}};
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
  Json history = Json::array();
  for (const EarlierVersion& version : row.earlier) {
    history.emplace_back(origin_json(version.origin))
        .update(Json{{"status", version.status},
                     {"geomean_us", version.geomean_us ? Json(*version.geomean_us) : Json()},
                     {"kv_format", version.kv_format},
                     {"precision", version.precision},
                     {"mode", version.mode},
                     {"method_version", version.method_version}});
  }
  Json object{{"rank", row.rank},
              {"tied", row.tied},
              {"name", row.name},
              {"kind", row.kind},
              {"geomean_us", row.geomean_us},
              {"noise", row.noise},
              {"floor_share", row.floor_share},
              {"rel_error", row.rel_error},
              {"remark", row.remark},
              {"shapes", shapes},
              {"history", history}};
  object.update(origin_json(row.origin));
  return object;
}

std::string leaderboard_text(const Leaderboard& leaderboard, const BoardStyle& style) {
  const Markup& markup = style.markdown ? kMarkdown : kTerminal;
  std::vector<std::string> parts;
  for (const Board& board : leaderboard.boards) {
    std::string remarks;
    for (const BoardRow& row : board.rows) {
      if (!row.remark.empty()) remarks += markup.item(fmt::format("{}: {}", row.name, row.remark));
    }
    parts.push_back(markup.heading(title_of(board)) + markup.table(ranking_cells(board)) +
                    (remarks.empty() ? "" : markup.before_items + remarks));
    if (const Cells history = history_cells(board); style.history && history.size() > 1)
      parts.push_back(markup.heading("History") + markup.table(history));
  }
  std::string rejected;
  for (const Rejection& entry : leaderboard.rejected) {
    rejected +=
        markup.item(fmt::format("{}{}{} ({} on {}{}{}): {}: {}", entry.name,
                                entry.author.empty() ? "" : " by ", entry.author, entry.suite, entry.device,
                                entry.shape.empty() ? "" : ", at ", entry.shape, entry.status, entry.reason));
  }
  if (!rejected.empty()) parts.push_back(markup.heading("Rejected") + rejected);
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
                      {"method_version", board.method_version},
                      {"outdated", board.outdated},
                      {"entries", rows}});
  }
  Json rejected = Json::array();
  for (const Rejection& entry : leaderboard.rejected) {
    rejected.push_back({{"device", entry.device},
                        {"suite", entry.suite},
                        {"name", entry.name},
                        {"author", entry.author},
                        {"status", entry.status},
                        {"shape", entry.shape},
                        {"reason", entry.reason},
                        {"submitted_at", entry.submitted_at}});
  }
  return {{"boards", boards}, {"rejected", rejected}};
}

}  // namespace mla
