// The plan of the persistent kernels. Sequences are laid end to end on one axis of cost, and each lane (a
// thread, or a group of CTAs) takes an equal stretch of it. A lane therefore holds whole sequences, and parts
// of at most two others. The steps are free functions so that a loop or a GPU block can drive them.
#pragma once

#include "kernels/common/segment.hpp"

namespace mla {

struct PlanShape {
  int batch;
  int q_len;
  int page_size;
  int window;
  Divisor tile;
  int lanes;
  int max_splits;
  int min_chunk;          // tiles; short batches leave lanes idle sooner than go below it
  int segment_tiles = 1;  // loading Q, writing and merging take as long as this many tiles
  int least_tiles = 0;    // what even an empty sequence costs
  int spare_tiles = 2;    // see cuda/common/own_lanes.hpp

  // Entry `lane` is that lane's first segment, so that starting work takes one read. After those comes the
  // list, in which a lane's part of a sequence is entry lane + sequence.
  MLA_PORTABLE int list_begin() const { return lanes; }
  MLA_PORTABLE int entries() const { return 2 * lanes + batch; }
  MLA_PORTABLE int slots() const { return 2 * lanes; }

  MLA_PORTABLE int64_t share_of(int64_t tiles) const {
    return greater<int64_t>(ceil_div<int64_t>(tiles, lanes), min_chunk);
  }
};

MLA_PORTABLE int64_t sequence_cost(const PlanShape& shape, const Sequence& sequence) {
  return greater(TiledSpan(sequence, shape.window, shape.tile).tiles + shape.segment_tiles,
                 shape.least_tiles);
}

// Cuts one sequence, which starts at `start` on an axis of length `total`, where each lane begins. If that
// would give too many splits, it cuts evenly instead. Either way a split is found without those before it.
class SequenceCutter {
 public:
  MLA_PORTABLE SequenceCutter(const PlanShape& shape, const Sequence& sequence, int64_t start, int64_t total)
      : span_(sequence, shape.window, shape.tile),
        origin_(start + lesser(span_.tiles, shape.segment_tiles)),
        total_(total),
        lanes_(greater<int64_t>(lesser<int64_t>(shape.lanes, total / shape.min_chunk), 1)),
        first_lane_(lane_at(0)),
        splits_(lane_at(greater(span_.tiles - 1, 0)) - first_lane_ + 1) {
    if (splits_ <= shape.max_splits) {
      if (splits_ == 2) keep_whole(shape.segment_tiles / 2);
      return;
    }
    // No less than a lane's stretch, so that no two splits begin in one lane.
    const auto stretch = static_cast<int>(lesser<int64_t>(ceil_div(total_, lanes_), span_.tiles));
    even_tiles_ = greater(ceil_div(span_.tiles, shape.max_splits), stretch);
    splits_ = ceil_div(span_.tiles, even_tiles_);
  }

  MLA_PORTABLE int splits() const { return splits_; }
  MLA_PORTABLE int first_lane() const { return first_lane_; }

  MLA_PORTABLE int lane_of(int split) const {
    return even_tiles_ > 0 ? lane_at(split * even_tiles_) : first_lane_ + split;
  }

  // Split number splits() begins where the sequence ends.
  MLA_PORTABLE int first_token_of(int split) const {
    if (split == splits_) return span_.end;
    if (split == 0 || even_tiles_ > 0) return span_.token_at(split * even_tiles_);
    return span_.token_at(first_tile_in(first_lane_ + split));
  }

 private:
  // A part of no more than `sliver` tiles joins the other, since it would cost more than it saves.
  MLA_PORTABLE void keep_whole(int sliver) {
    const int head = first_tile_in(first_lane_ + 1);
    const int tail = span_.tiles - head;
    if (lesser(head, tail) > sliver) return;
    splits_ = 1;
    if (head < tail) ++first_lane_;
  }

  MLA_PORTABLE int first_tile_in(int lane) const {
    return static_cast<int>(ceil_div(lane * total_, lanes_) - origin_);
  }

  MLA_PORTABLE int lane_at(int tile) const { return static_cast<int>((origin_ + tile) * lanes_ / total_); }

  TiledSpan span_;
  int64_t origin_;
  int64_t total_;
  int64_t lanes_;
  int first_lane_;
  int splits_;
  int even_tiles_ = 0;
};

// A small batch has few sequences of many splits, so neighbouring threads share a sequence's splits.
struct PlanTeam {
  int size = 1;
  int member = 0;
  int index = 0;  // among the teams

  MLA_PORTABLE static PlanTeam of(int thread, int threads, int batch) {
    const int size = greater(threads / batch, 1);
    return {size, thread % size, thread / size};
  }

  // Only the last member counts its team's cost, so an exclusive scan gives all members the same start.
  MLA_PORTABLE int64_t counted(int64_t cost) const { return member == size - 1 ? cost : 0; }
};

// Step 1, for each sequence, on a plan of zeros.
MLA_PORTABLE void list_segments(const PlanShape& shape, const Sequence& sequence, int64_t start,
                                int64_t total, PlanTeam team, Segment* plan) {
  const SequenceCutter cutter(shape, sequence, start, total);
  Segment segment{};
  segment.sequence = sequence;
  segment.splits = cutter.splits();
  // A sequence over lanes f to g needs at most g - f + 1 slots, and the next split one starts at 2 g or
  // later.
  segment.first_slot = 2 * cutter.first_lane();
  for (segment.split = team.member; segment.split < segment.splits; segment.split += team.size) {
    segment.lane = cutter.lane_of(segment.split);
    segment.token_begin = cutter.first_token_of(segment.split);
    segment.token_end = cutter.first_token_of(segment.split + 1);
    plan[shape.list_begin() + segment.lane + sequence.index] = segment;
  }
}

// Step 2, for each entry of the list.
MLA_PORTABLE void link_segment(const PlanShape& shape, int entry, Segment* plan) {
  Segment& segment = plan[entry];
  if (!segment.exists()) return;
  const auto shares_lane = [&](int other) {
    return other >= shape.list_begin() && other < shape.entries() && plan[other].exists() &&
           plan[other].lane == segment.lane;
  };
  segment.next = shares_lane(entry + 1) ? entry + 1 : 0;
  if (!shares_lane(entry - 1)) plan[segment.lane] = segment;
}

// Both steps on the host, where `sequence(index)` gives each sequence.
template <typename Read>
void plan_sequences(const PlanShape& shape, const Read& sequence, Segment* plan) {
  int64_t total = 0;
  for (int index = 0; index < shape.batch; ++index) total += sequence_cost(shape, sequence(index));
  for (int entry = 0; entry < shape.entries(); ++entry) plan[entry] = Segment{};
  int64_t start = 0;
  for (int index = 0; index < shape.batch; ++index) {
    list_segments(shape, sequence(index), start, total, {}, plan);
    start += sequence_cost(shape, sequence(index));
  }
  for (int entry = shape.list_begin(); entry < shape.entries(); ++entry) link_segment(shape, entry, plan);
}

}  // namespace mla
