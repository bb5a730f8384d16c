// How `splitk` kernels turn their `splits` and `ctas` parameters into a split count, on any backend.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/common/describe.hpp"
#include "kernels/common/segment.hpp"

namespace mla {

// A count that fills the device at one batch would need a second wave at a slightly larger one. So a route
// also stores how many CTAs it means to use, and the count gives way.
struct SplitCount {
  int32_t splits;
  int32_t ctas;

  // `tasks` is the number of CTAs without any splitting.
  int resolve(int64_t tasks, int most_tiles) const {
    const int64_t within_target = ctas > 0 ? ctas / tasks : kMaxSplits;
    return static_cast<int>(std::max<int64_t>(std::min<int64_t>({splits, within_target, most_tiles}), 1));
  }
};

inline constexpr mla_param kSplitsParam{"splits", "the most splits of a sequence", 1, kMaxSplits};
inline constexpr mla_param kCtasParam{
    "ctas", "fewer splits are used where they would need more CTAs; 0 is no limit", 0, 1 << 30};

// Of a sequence of this length, the most tokens that some query sees. Each query counts its listed blocks.
inline int visible_tokens(const mla_config& config, int kv_len) {
  const mla_geometry& geometry = config.geometry;
  const int64_t q_len = config.step.q_len;
  if (geometry.index_block > 0)
    return static_cast<int>(std::min<int64_t>(q_len * std::min(kv_len, geometry.topk), MLA_MAX_KV_LEN));
  if (geometry.chunk > 0) kv_len = static_cast<int>(std::min<int64_t>(kv_len, geometry.chunk + q_len - 1));
  return kv_len - first_visible(kv_len - config.step.q_len, geometry.window);
}

// Tensor cores round their sums towards zero, which loses up to 0.7% in a million tokens. So on a GPU longer
// sequences are split, whatever the parameters say.
inline int least_splits(const mla_config& config) {
  constexpr int kMostTokens = 1 << 20;
  return std::min(ceil_div(visible_tokens(config, config.step.kv_capacity), kMostTokens), kMaxSplits);
}

// The offers that are left for unknown lengths. Even splits then take as long as the longest sequence, so
// they can win only where it is alone, and only with as many as fill the device.
template <typename Params>
std::vector<Params> thinned(std::vector<Params> proposals, const mla_config& config, SplitCount pinned,
                            bool exhaustive) {
  if (!wants_few(config, exhaustive)) return proposals;
  const bool can_win = config.step.batch == 1 || pinned.splits != MLA_PARAM_FREE;
  proposals.resize(std::min<size_t>(proposals.size(), can_win ? 1 : 0));
  return proposals;
}

// First "as many as fill the device once", which suits every batch and length; then the `others` fixed counts
// that are nearest to it.
inline std::vector<SplitCount> propose_split_counts(SplitCount pinned, int64_t tasks, int units,
                                                    int most_tiles, int others) {
  const auto in_whole_waves = [&](int splits) {
    const int64_t ctas = std::min<int64_t>(round_up<int64_t>(tasks * splits, units), kCtasParam.max);
    return SplitCount{splits, pinned.ctas == MLA_PARAM_FREE ? static_cast<int32_t>(ctas) : pinned.ctas};
  };
  if (pinned.splits != MLA_PARAM_FREE) return {in_whole_waves(pinned.splits)};

  const SplitCount filling{kMaxSplits, pinned.ctas == MLA_PARAM_FREE ? units : pinned.ctas};
  const int filled = filling.resolve(tasks, most_tiles);
  std::vector<int> counts;
  for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128}) {
    if (splits <= most_tiles && splits != filled) counts.push_back(splits);
  }
  std::ranges::stable_sort(counts, {}, [&](int splits) { return std::abs(std::log(1.0 * splits / filled)); });
  counts.resize(std::min<size_t>(counts.size(), others));
  std::vector<SplitCount> proposals{filling};
  std::ranges::transform(counts, std::back_inserter(proposals), in_whole_waves);
  return proposals;
}

}  // namespace mla
