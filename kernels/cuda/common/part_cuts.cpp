#include "kernels/cuda/common/part_cuts.hpp"

namespace mla::fused {

ListLoad ListLoad::of(const mla_config& config, int row_tiles, const ListCosts& costs) {
  const auto tiles = [](int entries) { return std::max(ceil_div(entries, 64), 1); };
  return {.tokens = config.step.batch,
          .row_tiles = row_tiles,
          .units = config.device.units,
          .usual_tiles = tiles(longest_expected(config.step)),
          .most_tiles = tiles(config.step.kv_capacity),
          .least_parts = std::max(least_splits(config), 1),
          .costs = costs};
}

float ListLoad::time_of(const Parts& parts) const {
  const int of_token = parts.of_token.value;
  const int of_lane = parts.of_lane.value;
  const int64_t tiles = int64_t{of_lane} * ceil_div(usual_tiles, of_token);
  const int later_segments = parts.splits_tokens() ? ceil_div(of_lane - 1, of_token) : of_lane / of_token - 1;
  return costs.start + static_cast<float>(tiles) * costs.tile +
         static_cast<float>(later_segments) * costs.segment + (parts.splits_tokens() ? costs.merge : 0);
}

Parts EvenCut::parts(const ListLoad& load) const {
  // A count with no target must give the same bits whatever the batch and its capacity.
  const int splits =
      count.ctas == 0 ? count.splits : count.resolve(int64_t{load.tokens} * load.row_tiles, load.most_tiles);
  return Parts::of(load.tokens, std::max(splits, load.least_parts), 1);
}

std::vector<EvenCut> EvenCut::propose(const ListLoad& load, bool few, bool exhaustive) const {
  const int others = exhaustive ? kMaxSplits : few ? 0 : 2;
  std::vector<EvenCut> cuts;
  for (const SplitCount& offer : propose_split_counts(count, int64_t{load.tokens} * load.row_tiles,
                                                      load.units, load.usual_tiles, others))
    cuts.push_back({offer});
  return cuts;
}

Parts BalancedCut::parts(const ListLoad& load) const {
  const int lanes = std::max(load.units / load.row_tiles, 1);
  const int finest = std::clamp(load.usual_tiles / min_chunk, 1, max_splits);
  // The fewest parts that leave the longest as short as `most` would.
  const auto cut_into = [&](int most) {
    const int parts = ceil_div(load.usual_tiles, ceil_div(load.usual_tiles, most));
    return Parts::of(load.tokens, parts, ceil_div(load.tokens * parts, lanes));
  };
  if (load.least_parts > 1)
    return Parts::of(load.tokens, std::max(load.least_parts, cut_into(finest).of_token.value), 1);
  return std::min({cut_into(1), cut_into(std::clamp(lanes / load.tokens, 1, finest)), cut_into(finest)},
                  [&](const Parts& a, const Parts& b) { return load.time_of(a) < load.time_of(b); });
}

std::vector<BalancedCut> BalancedCut::propose(const ListLoad& load, bool /*few*/, bool exhaustive) const {
  std::vector cuts{*this};
  vary(cuts, &BalancedCut::max_splits, exhaustive ? std::vector{kMaxSplits, 8, 1} : std::vector{kMaxSplits});
  const bool has_lanes_to_spare = int64_t{load.tokens} * load.row_tiles * load.usual_tiles < 2 * load.units;
  vary(cuts, &BalancedCut::min_chunk, exhaustive || has_lanes_to_spare ? std::vector{1, 2} : std::vector{1});
  return cuts;
}

}  // namespace mla::fused
