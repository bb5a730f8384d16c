// Where the parts of a divided sweep ran, and how far they got.
#pragma once

#include <set>

#include "store/store.hpp"

namespace mla {

struct Shard {
  std::string suite;
  std::string problems_hash;  // of the whole suite
  int index = 0;
  int count = 1;
};

// The shards that together make one table.
struct ShardedSweep {
  std::string label;
  std::string fingerprint;
  std::string mode;
  std::string suite;
  std::string problems_hash;
  int count = 1;

  auto operator<=>(const ShardedSweep&) const = default;
};

struct ShardGaps {
  std::vector<int> missing;     // never begun
  std::vector<int> unfinished;  // stopped, or out of budget

  bool complete() const { return missing.empty() && unfinished.empty(); }
  std::vector<std::string> texts(int count) const;  // like "missing shards 0/4, 3/4"
};

// Once when a shard begins, and once more when it has measured all its problems.
void record_shard(const Store& store, const Run& run, const Shard& shard, bool finished);

// Leaves out a sweep whose suite was later edited or divided otherwise.
std::set<ShardedSweep> sharded_sweeps(const Store& store);
ShardGaps shard_gaps(const Store& store, const ShardedSweep& sweep);

}  // namespace mla
