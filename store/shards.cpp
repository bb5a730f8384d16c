#include "store/shards.hpp"

namespace mla {

std::vector<std::string> ShardGaps::texts(int count) const {
  std::vector<std::string> lines;
  for (const auto& [state, indices] : {std::pair("missing", missing), std::pair("unfinished", unfinished)}) {
    if (indices.empty()) continue;
    lines.push_back(fmt::format("{} {} {}/{}", state, indices.size() > 1 ? "shards" : "shard",
                                fmt::join(indices, fmt::format("/{}, ", count)), count));
  }
  return lines;
}

void record_shard(const Store& store, const Run& run, const Shard& shard, bool finished) {
  Statement(store.connection(), "INSERT INTO shards VALUES (?, ?, ?, ?, ?, ?)")
      .bind(run.id, shard.suite, shard.problems_hash, shard.index, shard.count, finished)
      .step();
}

std::set<ShardedSweep> sharded_sweeps(const Store& store) {
  // SQLite takes the bare columns from the row that has the maximum.
  Statement row(store.connection(),
                "SELECT label, fingerprint, mode, suite, problems_hash, shard_count, max(run)"
                " FROM shards JOIN runs ON runs.id = run GROUP BY label, fingerprint, mode, suite");
  std::set<ShardedSweep> sweeps;
  while (row.step()) {
    sweeps.insert(
        {row.text(0), row.text(1), row.text(2), row.text(3), row.text(4), static_cast<int>(row.integer(5))});
  }
  return sweeps;
}

ShardGaps shard_gaps(const Store& store, const ShardedSweep& sweep) {
  Statement row(store.connection(),
                "SELECT shard, max(finished) FROM shards JOIN runs ON runs.id = run WHERE label = ?"
                " AND fingerprint = ? AND mode = ? AND problems_hash = ? AND shard_count = ? GROUP BY shard");
  row.bind(sweep.label, sweep.fingerprint, sweep.mode, sweep.problems_hash, sweep.count);
  std::map<int64_t, bool> finished;
  while (row.step()) finished[row.integer(0)] = row.integer(1) != 0;
  ShardGaps gaps;
  for (int index = 0; index < sweep.count; ++index) {
    if (!finished.contains(index)) {
      gaps.missing.push_back(index);
    } else if (!finished.at(index)) {
      gaps.unfinished.push_back(index);
    }
  }
  return gaps;
}

}  // namespace mla
