#include "store/entries.hpp"

#include "kernels/catalog.hpp"

namespace mla {
namespace {

Json results_json(const std::vector<EntryResult>& results) {
  Json list = Json::array();
  for (const EntryResult& result : results) {
    list.push_back({{"problem", problem_json(result.problem)},
                    {"candidate", candidate_json(result.candidate)},
                    {"rounds_us", result.rounds_us},
                    {"floor_us", result.floor_us},
                    {"rel_error", result.rel_error},
                    {"read_several_formats", result.read_several_formats}});
  }
  return list;
}

EntryRecord entry_from_row(const Statement& row) {
  EntryRecord entry{row.text(0), row.text(1), row.text(2),
                    row.text(3), row.text(4), kStatuses.parse(row.text(5)),
                    row.text(6)};
  entry.author = row.text(8);
  for (const Json& result : parse_json(row.text(7))) {
    entry.results.push_back({problem_from_json(result.at("problem")),
                             candidate_from_json(result.at("candidate")), result.at("rounds_us"),
                             result.at("floor_us"), result.at("rel_error"),
                             result.at("read_several_formats")});
  }
  return entry;
}

}  // namespace

void add_suite(const Store& store, const Run& run, const std::string& name,
               const std::vector<Problem>& problems, const std::vector<EntryRecord>& entries) {
  Json listed = Json::array();
  for (const Problem& problem : problems) listed.push_back(problem_json(problem));
  Json built_in = Json::array();
  for (const Kernel& kernel : built_in_kernels()) built_in.push_back(kernel.name());

  store.connection().transact([&] {
    Statement(store.connection(), "INSERT INTO suites VALUES (?, ?, ?, ?, ?)")
        .bind(run.id, name, json_text(listed), json_text(built_in), entries.empty())
        .step();
    Statement insert(store.connection(), "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    for (const EntryRecord& entry : entries) {
      insert
          .bind(run.id, entry.name, entry.kind, entry.source, entry.hash, entry.remark,
                kStatuses.of(entry.status), entry.failed_on, json_text(results_json(entry.results)),
                entry.author)
          .step();
    }
  });
}

std::vector<EntryRecord> accepted_entries(const Store& store) {
  Statement row(store.connection(),
                "SELECT name, kind, source, hash FROM entries WHERE status = 'ok' ORDER BY rowid");
  std::vector<EntryRecord> entries;
  while (row.step()) entries.push_back({row.text(0), row.text(1), row.text(2), row.text(3)});
  return entries;
}

std::vector<SuiteRun> suite_runs(const Store& store) {
  Statement row(store.connection(),
                "SELECT run, label, device_json, mode, started_at, name, problems, built_in,"
                " method_version, source_commit"
                " FROM suites JOIN runs ON runs.id = run ORDER BY started_at, run");
  Statement entry(store.connection(),
                  "SELECT name, kind, source, hash, remark, status, failed_on, results, author"
                  " FROM entries WHERE run = ? ORDER BY rowid");
  std::vector<SuiteRun> runs;
  read_rows(row, [&] {
    SuiteRun run{
        .series = {row.text(1), device_from_json(parse_json(row.text(2))), kModes.parse(row.text(3))},
        .started_at = row.text(4),
        .method_version = static_cast<int>(row.integer(8)),
        .source_commit = row.text(9),
        .suite = row.text(5),
        .built_in = parse_json(row.text(7))};
    for (const Json& problem : parse_json(row.text(6))) run.problems.push_back(problem_from_json(problem));
    for (entry.bind(row.integer(0)); entry.step();) run.entries.push_back(entry_from_row(entry));
    runs.push_back(std::move(run));
  });
  return runs;
}

}  // namespace mla
