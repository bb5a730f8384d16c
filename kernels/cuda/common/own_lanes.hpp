// A work plan in which no lane serves two sequences. A lane with two loads Q, writes and merges twice, and
// the whole launch waits for it, so a few more tiles in every lane can be faster.
#pragma once

#include "kernels/common/work_plan.hpp"

namespace mla::fused {

MLA_PORTABLE int lanes_needed(const PlanShape& shape, const Sequence& sequence, int chunk) {
  const int tiles = TiledSpan(sequence, shape.window, shape.tile).tiles;
  return lesser(greater(ceil_div(tiles, chunk), 1), shape.max_splits);
}

// The fewest tiles a lane for which the lanes suffice, or 0 where that is over `spare_tiles` more than in the
// shared plan. `total` is the cost of all sequences, and `all_lanes_needed(chunk)` their sum of
// lanes_needed().
template <typename Count>
MLA_PORTABLE int own_lane_chunk(const PlanShape& shape, int64_t total, Count&& all_lanes_needed) {
  if (shape.batch > shape.lanes) return 0;
  const int64_t least_tiles = total - int64_t{shape.batch} * greater(shape.segment_tiles, shape.least_tiles);
  for (auto chunk = static_cast<int>(shape.share_of(least_tiles));
       chunk <= shape.share_of(total) + shape.spare_tiles; ++chunk) {
    if (all_lanes_needed(chunk) <= shape.lanes) return chunk;
  }
  return 0;
}

// In place of both steps of the shared plan: near-equal splits, each the only segment of its lane.
MLA_PORTABLE void list_in_own_lanes(const PlanShape& shape, const Sequence& sequence, int first_lane,
                                    int lanes, PlanTeam team, Segment* plan) {
  const TiledSpan span(sequence, shape.window, shape.tile);
  const int share = span.tiles / lanes;
  Segment segment{};
  segment.sequence = sequence;
  segment.splits = lanes;
  segment.first_slot = first_lane;
  for (segment.split = team.member; segment.split < lanes; segment.split += team.size) {
    segment.lane = first_lane + segment.split;
    segment.token_begin = span.token_at_split(segment.split, lanes, share);
    segment.token_end = span.token_at_split(segment.split + 1, lanes, share);
    plan[segment.lane] = segment;
  }
}

}  // namespace mla::fused
