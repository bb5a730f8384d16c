// How `splitk` and `persistent` cut a step's lists into parts.
#pragma once

#include <array>
#include <vector>

#include "kernels/common/plan_params.hpp"
#include "kernels/common/split_counts.hpp"
#include "kernels/cuda/common/parts.hpp"

namespace mla::fused {

// What a CTA takes on an H200, in microseconds. Only their ratios matter.
struct ListCosts {
  float start;
  float tile;     // 64 entries
  float segment;  // each after its first
  float merge;
};

struct ListLoad {
  int tokens;
  int row_tiles;
  int units;
  int usual_tiles;  // of one token
  int most_tiles;
  int least_parts;
  ListCosts costs;

  // The config has a sequence for each query token.
  static ListLoad of(const mla_config& config, int row_tiles, const ListCosts& costs);

  float time_of(const Parts& parts) const;
};

struct EvenCut {
  SplitCount count;

  static constexpr std::array kParams{kSplitsParam, kCtasParam};
  static constexpr bool kFollowsTheBatch = false;  // so that it can be batch-invariant

  Parts parts(const ListLoad& load) const;
  // With this as the pins, and the likeliest first.
  std::vector<EvenCut> propose(const ListLoad& load, bool few, bool exhaustive) const;
};

// The cut that should take least time, in one wave of CTAs.
struct BalancedCut {
  int32_t max_splits;
  int32_t min_chunk;

  static constexpr std::array kParams{kMaxSplitsParam, kMinChunkParam};
  static constexpr bool kFollowsTheBatch = true;

  Parts parts(const ListLoad& load) const;
  std::vector<BalancedCut> propose(const ListLoad& load, bool few, bool exhaustive) const;
};

}  // namespace mla::fused
