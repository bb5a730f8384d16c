// A work plan in which no lane serves two sequences. A lane with two loads Q, writes and merges twice, and
// the whole launch waits for it, so a few more tiles in every lane can be faster.
#pragma once

#include "kernels/common/work_plan.hpp"

namespace mla::fused {

// On an H100 a lane's second segment takes as long as three or four tiles, and the shared plan counts one.
inline constexpr int kSpareTiles = 2;

// The sizes in tiles that a lane's chunk may have. The first for which the lanes suffice is used.
struct ChunkSizes {
  int least = 1;
  int most = 0;

  // `total` is the cost of all sequences.
  MLA_PORTABLE static ChunkSizes worth_trying(const PlanShape& shape, int64_t total) {
    if (shape.batch > shape.lanes) return {};
    const auto share = [&](int64_t tiles) {
      return greater(static_cast<int>(ceil_div<int64_t>(tiles, shape.lanes)), shape.min_chunk);
    };
    return {share(total - int64_t{shape.batch} * kSequenceCostTiles), share(total) + kSpareTiles};
  }
};

MLA_PORTABLE int lanes_needed(const PlanShape& shape, const Sequence& sequence, int chunk) {
  const int tiles = TiledSpan(sequence, shape.window, shape.tile).tiles;
  return lesser(greater(ceil_div(tiles, chunk), 1), shape.max_splits);
}

// In place of both steps of the shared plan: near-equal splits, each the only segment of its lane.
MLA_PORTABLE void list_in_own_lanes(const PlanShape& shape, const Sequence& sequence, int first_lane,
                                    int lanes, PlanTeam team, Segment* plan) {
  const TiledSpan span(sequence, shape.window, shape.tile);
  const int share = span.tiles / lanes;
  const auto first_token_of = [&](int split) {
    return span.token_at(split * share + lesser(split, span.tiles - share * lanes));
  };
  Segment segment{};
  segment.sequence = sequence;
  segment.splits = lanes;
  segment.first_slot = first_lane;
  for (segment.split = team.member; segment.split < lanes; segment.split += team.size) {
    segment.lane = first_lane + segment.split;
    segment.token_begin = first_token_of(segment.split);
    segment.token_end = first_token_of(segment.split + 1);
    plan[segment.lane] = segment;
  }
}

}  // namespace mla::fused
