#include "store/merge.hpp"

#include "base/text_table.hpp"
#include "cli/commands.hpp"
#include "store/provenance.hpp"
#include "store/shards.hpp"
#include "tuning/stored_fit.hpp"

namespace mla::cli {
namespace {

struct MergeArguments {
  std::vector<std::string> sources;
  std::string database = kDefaultDatabase;
  bool require_complete = false;

  void declare(Options& options) {
    options.add("databases", sources, "The databases to add; they are only read").required();
    options.add("--db", database, "The database to add them to, created as needed").showing_default();
    options.flag("--require-complete", require_complete, "Exit 1 if a shard is missing or unfinished");
  }
};

// The routes are stored under the series' last run, since a run of the merge's own would make a second merge
// change the database.
Json refit_all(Store& store, TextTable& rows) {
  Json tables = Json::array();
  for (const RunRecord& latest : latest_runs(store)) {
    const Series& series = latest.run.series;
    const auto [histories, table] = refit(store, latest.run);
    const size_t problems = std::ranges::count_if(histories, &History::is_shape);
    rows.add({series.label, series.device.fingerprint(), kModes.of(series.mode), std::to_string(problems),
              std::to_string(table.routes().size())});
    tables.push_back({{"label", series.label},
                      {"device", device_json(series.device)},
                      {"mode", kModes.of(series.mode)},
                      {"problems", problems},
                      {"routes", table.routes().size()}});
  }
  return tables;
}

Json incomplete_sweeps(const Store& store, const std::set<ShardedSweep>& sweeps) {
  Json incomplete = Json::array();
  for (const ShardedSweep& sweep : sweeps) {
    const ShardGaps gaps = shard_gaps(store, sweep);
    if (gaps.complete()) continue;
    for (const std::string& gap : gaps.texts(sweep.count)) {
      note(fmt::format("{} of suite {} (label {}, mode {}, on {}); tune with that --shard and merge again",
                       gap, sweep.suite, sweep.label, sweep.mode, sweep.fingerprint));
    }
    incomplete.push_back({{"suite", sweep.suite},
                          {"label", sweep.label},
                          {"fingerprint", sweep.fingerprint},
                          {"mode", sweep.mode},
                          {"shards", sweep.count},
                          {"missing", gaps.missing},
                          {"unfinished", gaps.unfinished}});
  }
  return incomplete;
}

ExitCode run_merge(const MergeArguments& arguments, const Invocation& invocation) {
  // Everything that can be refused comes before the target is touched.
  if (arguments.database.empty()) reject("--db cannot be empty; give a name");
  std::set<ShardedSweep> sweeps;
  for (const std::string& path : arguments.sources) {
    const Store source(path, Store::Access::kRead);
    check_integrity(source);
    sweeps.merge(sharded_sweeps(source));
  }
  const auto sources =
      in_merge_order(arguments.database, {arguments.sources.begin(), arguments.sources.end()});
  check_provenance(arguments.database, sources);

  Store store(arguments.database, Store::Access::kWrite);
  const RowCounts added = merge_rows(store, sources);
  TextTable rows({"label", "device", "mode", ">problems", ">routes"});
  const Json tables = refit_all(store, rows);
  const Json incomplete = incomplete_sweeps(store, sweeps);
  invocation.json ? print_json({{"added", added}, {"tables", tables}, {"incomplete", incomplete}})
                  : print(rows.text());
  note(fmt::format("{} new trials in {}", added.at("trials"), arguments.database));
  return arguments.require_complete && !incomplete.empty() ? kVerdictFailed : kDone;
}

}  // namespace

Command merge_command() {
  return {"merge", "Join databases, such as the shards of a sweep, and refit their routes",
          "merge --db all.db shard-0.db shard-1.db shard-2.db", run_merge};
}

}  // namespace mla::cli
