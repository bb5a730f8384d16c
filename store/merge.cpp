#include "store/merge.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/files.hpp"
#include "store/schema.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;

struct Table {
  std::string name;
  std::vector<std::string> columns;       // quoted, and without the row's id
  std::map<size_t, std::string> parents;  // by column
};

Table describe_table(const Connection& connection, const std::string& name) {
  Statement column(
      connection,
      "SELECT name, (SELECT \"table\" FROM pragma_foreign_key_list(?1) WHERE \"from\" = name) AS parent"
      " FROM pragma_table_info(?1) WHERE parent NOT NULL OR NOT (pk AND type = 'INTEGER'"
      " AND (SELECT max(pk) FROM pragma_table_info(?1)) = 1) ORDER BY cid");
  Table table{name, {}, {}};
  for (column.bind(name); column.step();) {
    if (!column.text(1).empty()) table.parents[table.columns.size()] = column.text(1);
    table.columns.push_back(fmt::format("\"{}\"", column.text(0)));
  }
  return table;
}

// Those of this release's format, each after the ones that it refers to. A user's own tables stay where they
// are.
std::vector<Table> tables_to_merge() {
  const Connection blank = Connection::in_memory();
  migrate(blank);
  Statement name(blank,
                 "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
                 " AND name != 'regions' ORDER BY rowid");
  std::vector<Table> tables;
  while (name.step()) tables.push_back(describe_table(blank, name.text(0)));
  for (auto next = tables.begin(); next != tables.end(); ++next) {
    const auto ready = std::find_if(next, tables.end(), [&](const Table& table) {
      return std::ranges::all_of(table.parents, [&](const auto& parent) {
        return std::ranges::find(tables.begin(), next, parent.second, &Table::name) != next;
      });
    });
    if (ready == tables.end()) fail(MLA_ERROR_INTERNAL, "table {} cannot be merged", next->name);
    std::rotate(next, ready, ready + 1);
  }
  return tables;
}

// Calls `visit` with each row's id and its other cells.
template <typename Visit>
void for_each_row(const Connection& connection, const Table& table, Visit&& visit) {
  Statement row(connection, fmt::format("SELECT rowid, {} FROM \"{}\" ORDER BY rowid",
                                        fmt::join(table.columns, ", "), table.name));
  std::vector<Cell> cells(table.columns.size());
  while (row.step()) {
    for (size_t index = 0; index < cells.size(); ++index)
      cells[index] = row.cell(static_cast<int>(index) + 1);
    visit(row.integer(0), cells);
  }
}

// A row is known by what it holds. A run holds its random seed, and everything measured refers to a run.
std::string identity_of(const std::vector<Cell>& cells) {
  std::string content;
  for (const Cell& cell : cells) {
    if (const auto* whole = std::get_if<int64_t>(&cell)) content += std::to_string(*whole);
    if (const auto* text = std::get_if<std::string>(&cell))
      content += fmt::format("{}:{}", text->size(), *text);
    if (const auto* real = std::get_if<std::optional<double>>(&cell); real != nullptr && *real)
      content += fmt::format("{:a}", **real);
    content += ',';
  }
  return content_hash(content);
}

// By table: the target's ids of the rows with each identity, and its ids for those of one source.
using KnownRows = std::map<std::string, std::unordered_map<std::string, std::vector<int64_t>>>;
using NewIds = std::map<std::string, std::unordered_map<int64_t, int64_t>>;

// Returns how many rows were new.
size_t add_table(const Connection& target, const Connection& source, const Table& table, KnownRows& known,
                 NewIds& new_ids) {
  Statement insert(
      target, fmt::format("INSERT INTO \"{}\" ({}) VALUES ({})", table.name, fmt::join(table.columns, ", "),
                          fmt::join(std::vector(table.columns.size(), '?'), ", ")));
  size_t added = 0;
  std::unordered_map<std::string, size_t> seen;  // Two equal rows of one source stay two.
  for_each_row(source, table, [&](int64_t id, std::vector<Cell>& cells) {
    for (const auto& [column, parent] : table.parents) {
      if (auto* link = std::get_if<int64_t>(&cells[column])) *link = new_ids[parent].at(*link);
    }
    const std::string identity = identity_of(cells);
    std::vector<int64_t>& ids = known[table.name][identity];
    const size_t occurrence = seen[identity]++;
    if (occurrence == ids.size()) {
      insert.bind_cells(cells).step();
      ids.push_back(target.last_row_id());
      ++added;
    }
    new_ids[table.name][id] = ids[occurrence];
  });
  return added;
}

std::string last_start(const fs::path& path) {
  const Store store(path, Store::Access::kRead);
  Statement row(store.connection(), "SELECT max(started_at || seed) FROM runs");
  row.step();
  return row.text(0);
}

}  // namespace

RowCounts merge_rows(const Store& target, const std::vector<fs::path>& sources) {
  RowCounts added;
  target.connection().transact([&] {
    const std::vector<Table> tables = tables_to_merge();
    KnownRows known;
    for (const Table& table : tables) {
      added[table.name] = 0;
      for_each_row(target.connection(), table, [&](int64_t id, const std::vector<Cell>& cells) {
        known[table.name][identity_of(cells)].push_back(id);
      });
    }
    for (const fs::path& path : sources) {
      const Store source(path, Store::Access::kRead);
      source.connection().execute("BEGIN");  // One snapshot, even while a sweep writes to it.
      NewIds new_ids;
      for (const Table& table : tables)
        added[table.name] += add_table(target.connection(), source.connection(), table, known, new_ids);
      source.connection().execute("COMMIT");
    }
  });
  return added;
}

std::vector<fs::path> in_merge_order(const fs::path& target, const std::vector<fs::path>& sources) {
  std::multimap<std::string, fs::path> by_time;
  for (const fs::path& path : sources) {
    std::error_code ignored;
    if (!fs::equivalent(path, target, ignored)) by_time.emplace(last_start(path), path);
  }
  std::vector<fs::path> ordered;
  for (const auto& [time, path] : by_time) ordered.push_back(path);
  return ordered;
}

void check_integrity(const Store& store) {
  const Connection& connection = store.connection();
  connection.check_pages();
  Statement orphan(connection, "PRAGMA foreign_key_check");
  if (orphan.step())
    connection.fail_as_damaged(
        fmt::format("a row of {} refers to a lost one of {}", orphan.text(0), orphan.text(2)));
}

}  // namespace mla
