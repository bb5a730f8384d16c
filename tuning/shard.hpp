// Dividing a suite among machines.
#pragma once

#include "store/shards.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla {

inline constexpr int kMostShards = 10000;

// Keeps shard `index` of `count`. The shards weigh about the same, and depend on nothing but the set of
// problems, so that every machine divides a suite alike.
Shard keep_shard(Suite& suite, int index, int count);

}  // namespace mla
