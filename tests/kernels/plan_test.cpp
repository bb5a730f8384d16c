// The work plans of the persistent kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/random.hpp"
#include "kernels/common/work_plan.hpp"
#include "kernels/cuda/common/own_lanes.hpp"
#include "kernels/cuda/common/whole_sequences.hpp"

namespace mla {
namespace {

void make_work_plan(const PlanShape& shape, const mla_sequences& sequences, Segment* plan) {
  plan_sequences(
      shape, [&](int index) { return read_sequence(sequences, shape.page_size, shape.q_len, index); }, plan);
}

std::vector<Segment> walk(const std::vector<Segment>& plan, int lane) {
  std::vector<Segment> segments;
  for (const Segment* segment = &plan[lane]; segment->exists(); segment = &plan[segment->next]) {
    segments.push_back(*segment);
    if (segment->next == 0) break;
  }
  return segments;
}

void expect_sound_plan(const PlanShape& shape, const std::vector<int32_t>& lengths,
                       const std::vector<Segment>& plan, int64_t most_excess) {
  std::vector<int> reached(lengths.size());
  std::vector<int> splits(lengths.size());
  std::set<int> slots;
  int64_t total = 0;
  int64_t heaviest = 0;
  for (int lane = 0; lane < shape.lanes; ++lane) {
    int partial = 0;
    int64_t cost = 0;
    for (const Segment& segment : walk(plan, lane)) {
      const int index = segment.sequence.index;
      ASSERT_EQ(std::exchange(reached[index], segment.token_end), segment.token_begin);
      ASSERT_EQ(splits[index]++, segment.split);
      ASSERT_EQ(segment.token_end == lengths[index], segment.split == segment.splits - 1);
      ASSERT_LE(segment.splits, shape.max_splits);
      cost += ceil_div(segment.token_end - segment.token_begin, 64) +
              (segment.split == 0 ? shape.segment_tiles : 0);
      if (segment.splits == 1) continue;
      ASSERT_LE(++partial, 2);
      ASSERT_LT(segment.first_slot + segment.split, shape.slots());
      ASSERT_TRUE(slots.insert(segment.first_slot + segment.split).second);
    }
    total += cost;
    heaviest = std::max(heaviest, cost);
  }
  EXPECT_EQ(reached, lengths);
  EXPECT_EQ(std::ranges::count(splits, 0), 0);
  if (shape.max_splits >= shape.lanes && shape.min_chunk == 1) {
    EXPECT_LE(heaviest, total / shape.lanes + most_excess);
  }
}

std::vector<int32_t> random_lengths(Random& random, int32_t longest) {
  std::vector<int32_t> lengths(random.log_uniform(1, 300));
  for (int32_t& length : lengths) length = random.below(8) == 0 ? 0 : random.log_uniform(1, longest);
  return lengths;
}

PlanShape random_plan_shape(Random& random, size_t batch) {
  return {.batch = static_cast<int>(batch),
          .q_len = 1,
          .page_size = 64,
          .window = 0,
          .tile = Divisor::of(64),
          .lanes = random.log_uniform(1, 264),
          .max_splits = random.below(2) == 0 ? kMaxSplits : random.log_uniform(1, 32),
          .min_chunk = random.log_uniform(1, 4),
          .segment_tiles = random.log_uniform(1, 6)};
}

TEST(WorkPlan, CoversEveryTokenOnceAndBalances) {
  for (int seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<int32_t> lengths = random_lengths(random, 100000);
    const PlanShape shape = random_plan_shape(random, lengths.size());
    std::vector<Segment> plan(shape.entries());
    make_work_plan(shape, {.kv_lens = lengths.data()}, plan.data());
    const int sliver = shape.segment_tiles / 2;  // A lane may gain one at each end.
    expect_sound_plan(shape, lengths, plan, 1 + 2 * shape.segment_tiles + 2 * sliver);
  }
}

TEST(WorkPlan, GivesFewerTilesToALaneWithMoreSegments) {
  const std::vector<int32_t> lengths{4 * 64, 4 * 64, 4 * 64, 32 * 64};
  const auto tiles_of_second_lane = [&](int segment_tiles) {
    const PlanShape shape{4, 1, 64, 0, Divisor::of(64), 2, kMaxSplits, 1, segment_tiles};
    std::vector<Segment> plan(shape.entries());
    make_work_plan(shape, {.kv_lens = lengths.data()}, plan.data());
    return (plan[1].token_end - plan[1].token_begin) / 64;
  };
  EXPECT_EQ(tiles_of_second_lane(1), 24);
  EXPECT_EQ(tiles_of_second_lane(3), 28);
}

TEST(WorkPlan, SpreadsPaddingByWhatItCosts) {
  std::vector<int32_t> lengths(9);
  lengths[0] = 31 * 64;
  const auto segments_of_second_lane = [&](int least_tiles) {
    const PlanShape shape{9, 1, 64, 0, Divisor::of(64), 2, kMaxSplits, 1, 1, least_tiles};
    std::vector<Segment> plan(shape.entries());
    make_work_plan(shape, {.kv_lens = lengths.data()}, plan.data());
    expect_sound_plan(shape, lengths, plan, 32);
    return walk(plan, 1).size();
  };
  EXPECT_EQ(segments_of_second_lane(1), 9);  // with a part of the long one
  EXPECT_EQ(segments_of_second_lane(4), 8);
  EXPECT_EQ(segments_of_second_lane(8), 6);
}

TEST(WorkPlan, CutsNoSliverOffASequence) {
  // The lane and the split count of the middle one, where the two lanes meet.
  const auto place_among = [](int before, int after) {
    const std::vector<int32_t> lengths{before * 64, 8 * 64, after * 64};
    const PlanShape shape{3, 1, 64, 0, Divisor::of(64), 2, kMaxSplits, 1, 2};
    std::vector<Segment> plan(shape.entries());
    make_work_plan(shape, {.kv_lens = lengths.data()}, plan.data());
    expect_sound_plan(shape, lengths, plan, shape.segment_tiles + 1);
    const Segment& last = walk(plan, 0).back().sequence.index == 1 ? plan[plan[0].next] : plan[1];
    return std::pair(last.lane, last.splits);
  };
  EXPECT_EQ(place_among(10, 18), std::pair(0, 1));
  EXPECT_EQ(place_among(10, 16), std::pair(0, 2));
  EXPECT_EQ(place_among(12, 10), std::pair(0, 2));
  EXPECT_EQ(place_among(14, 10), std::pair(1, 1));
}

TEST(WholeSequences, AreTakenOnlyWhereNoLaneIsMuchLonger) {
  const auto overloaded_lanes = [](int first_tiles) {
    const std::vector<int32_t> lengths{first_tiles * 64, 2 * 64, 2 * 64};
    const PlanShape shape{3, 1, 64, 0, Divisor::of(64), 2, kMaxSplits, 1, 2};
    EXPECT_TRUE(fused::worth_trying_whole(shape));
    std::vector<Segment> plan(shape.entries());
    make_work_plan(fused::without_splits(shape), {.kv_lens = lengths.data()}, plan.data());
    EXPECT_EQ(plan[0].splits, 1);
    const int total = first_tiles + 10;
    return std::pair(fused::is_overloaded(shape, total, plan.data(), 0),
                     fused::is_overloaded(shape, total, plan.data(), 1));
  };
  EXPECT_EQ(overloaded_lanes(12), std::pair(false, false));  // 14 against a share of 11
  EXPECT_EQ(overloaded_lanes(14), std::pair(true, false));   // 16 against 12
}

TEST(WorkPlan, TeamsListWhatOneThreadDoes) {
  constexpr int kThreads = 64;
  for (const int batch : {1, 3, 33, kThreads}) {
    std::vector<int32_t> lengths(batch, 700);
    lengths[batch / 2] = 100000;
    const mla_sequences sequences{.kv_lens = lengths.data()};
    const PlanShape shape{batch, 1, 64, 0, Divisor::of(64), 132, kMaxSplits, 1};
    const auto sequence = [&](int index) { return read_sequence(sequences, 64, 1, index); };
    int64_t total = 0;
    for (int index = 0; index < batch; ++index) total += sequence_cost(shape, sequence(index));

    std::vector<Segment> shared(shape.entries());
    int64_t start = 0;
    for (int thread = 0; thread < kThreads; ++thread) {
      const PlanTeam team = PlanTeam::of(thread, kThreads, batch);
      if (team.index >= batch) break;
      list_segments(shape, sequence(team.index), start, total, team, shared.data());
      start += team.counted(sequence_cost(shape, sequence(team.index)));
    }
    std::vector<Segment> alone(shape.entries());
    make_work_plan(shape, sequences, alone.data());
    const auto listed = [](const Segment& segment) {
      return std::tuple(segment.token_begin, segment.token_end, segment.split, segment.splits, segment.lane);
    };
    for (int entry = shape.list_begin(); entry < shape.entries(); ++entry)
      ASSERT_EQ(listed(shared[entry]), listed(alone[entry])) << batch << ", entry " << entry;
  }
}

// As the CUDA planner drives it, in teams of three. Empty where the lanes are shared instead.
std::vector<Segment> plan_in_own_lanes(const PlanShape& shape, const std::vector<int32_t>& lengths) {
  std::vector<Sequence> sequences;
  int64_t total = 0;
  for (int index = 0; index < shape.batch; ++index) {
    sequences.push_back(read_sequence({.kv_lens = lengths.data()}, shape.page_size, shape.q_len, index));
    total += sequence_cost(shape, sequences.back());
  }
  const int chunk = fused::own_lane_chunk(shape, total, [&](int tried) {
    int lanes = 0;
    for (const Sequence& sequence : sequences) lanes += fused::lanes_needed(shape, sequence, tried);
    return lanes;
  });
  if (chunk == 0) return {};
  std::vector<Segment> plan(shape.entries());
  int start = 0;
  for (const Sequence& sequence : sequences) {
    const int lanes = fused::lanes_needed(shape, sequence, chunk);
    for (const int member : {0, 1, 2})
      fused::list_in_own_lanes(shape, sequence, start, lanes, {3, member}, plan.data());
    start += lanes;
  }
  return plan;
}

TEST(OwnLanes, CoverEveryTokenOnceWithOneSegmentEach) {
  int planned = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<int32_t> lengths = random_lengths(random, random.log_uniform(64, 100000));
    const PlanShape shape = random_plan_shape(random, lengths.size());
    const std::vector<Segment> plan = plan_in_own_lanes(shape, lengths);
    if (plan.empty()) continue;
    ++planned;
    expect_sound_plan(shape, lengths, plan, 1 + shape.segment_tiles + shape.spare_tiles);
    for (int lane = 0; lane < shape.lanes; ++lane) ASSERT_LE(walk(plan, lane).size(), 1);
  }
  EXPECT_GT(planned, 500);
}

TEST(OwnLanes, AreTakenOnlyForAFewTilesMore) {
  const PlanShape shape{3, 1, 64, 0, Divisor::of(64), 4, kMaxSplits, 1};
  const std::vector<Segment> plan = plan_in_own_lanes(shape, {4 * 64, 7 * 64, 4 * 64});
  ASSERT_FALSE(plan.empty());
  EXPECT_EQ(plan[1].token_end, 4 * 64);
  EXPECT_EQ(plan[2].token_end, 7 * 64);
  // Shared lanes have 76 tiles each, and two of these would have 100.
  EXPECT_TRUE(plan_in_own_lanes(shape, {6400, 6400, 6400}).empty());
}

}  // namespace
}  // namespace mla
