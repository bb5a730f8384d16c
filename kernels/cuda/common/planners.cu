#include <cub/block/block_scan.cuh>

#include "device/cuda_check.hpp"
#include "kernels/cuda/common/own_lanes.hpp"
#include "kernels/cuda/common/planners.hpp"
#include "kernels/cuda/common/schedule.hpp"
#include "kernels/cuda/common/whole_sequences.hpp"

namespace mla::fused {
namespace {

constexpr int kEvenThreads = 128;
constexpr int kThreads = 512;

// Plans are made for the seen part of each sequence, and then moved to where that begins.
__device__ Sequence seen_part(const Masking& masking, const mla_sequences& sequences, Sequence sequence) {
  sequence.kv_len -= masking.first_seen(sequences, sequence);
  return sequence;
}

__device__ Segment within(const Sequence& whole, Segment segment) {
  const int skipped = whole.kv_len - segment.sequence.kv_len;
  segment.sequence = whole;
  segment.token_begin += skipped;
  segment.token_end += skipped;
  return segment;
}

__global__ void make_even_plan(EvenSplits shape, Masking masking, mla_sequences sequences, Segment* plan) {
  const int lane = blockIdx.x * kEvenThreads + threadIdx.x;
  const int index = shape.splits.quotient(lane);
  if (index >= shape.batch) return;
  const Sequence sequence = read_sequence(sequences, shape.page_size, shape.q_len, index);
  const int split = lane - index * shape.splits.value;
  plan[lane] = within(
      sequence, even_split(seen_part(masking, sequences, sequence), 0, shape.tile, shape.splits, split));
  if (split == 0) planned_sequences(plan, shape.batch * shape.splits.value)[index] = sequence;
}

// One block makes the whole plan: a team of threads for each sequence, and a scan for where each starts.
__global__ void __launch_bounds__(kThreads)
    make_plan(PlanShape shape, Masking masking, mla_sequences sequences, Segment* plan, ShortPlan other) {
  using Scan = cub::BlockScan<int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan_memory;
  const auto scan = [&](int64_t cost, int64_t& sum) {
    int64_t before = 0;
    Scan(scan_memory).ExclusiveSum(cost, before, sum);
    __syncthreads();
    return before;
  };
  const auto whole_sequence_at = [&](int index) {
    return read_sequence(sequences, shape.page_size, shape.q_len, index);
  };
  const auto sequence_at = [&](int index) { return seen_part(masking, sequences, whole_sequence_at(index)); };
  // With a chunk, a sequence takes up lanes of its own. Without one it takes up a stretch of the cost.
  const auto extent_of = [&](const Sequence& sequence, int chunk) -> int64_t {
    return chunk > 0 ? lanes_needed(shape, sequence, chunk) : sequence_cost(shape, sequence);
  };
  const auto total_extent = [&](int chunk) {
    int64_t own = 0;
    for (int index = threadIdx.x; index < shape.batch; index += kThreads) {
      own += extent_of(sequence_at(index), chunk);
    }
    int64_t sum = 0;
    scan(own, sum);
    return sum;
  };

  if (other.taken != nullptr) {
    const bool is_short = total_extent(other.most_tiles) <= other.shape.lanes;
    if (threadIdx.x == 0) *other.taken = is_short;
    if (is_short) {
      shape = other.shape;
      plan = other.plan;
    }
  }
  for (int index = threadIdx.x; index < shape.batch; index += kThreads)
    planned_sequences(plan, shape.entries())[index] = whole_sequence_at(index);
  const int64_t total = total_extent(0);
  const auto write_plan = [&](const PlanShape& limits, int chunk) {
    for (int entry = threadIdx.x; entry < shape.entries(); entry += kThreads) plan[entry] = Segment{};
    const PlanTeam team = PlanTeam::of(threadIdx.x, kThreads, shape.batch);
    int64_t round_start = 0;
    for (int first = 0; first < shape.batch; first += kThreads) {
      const int index = first + team.index;
      const Sequence sequence = index < shape.batch ? sequence_at(index) : Sequence{};
      const int64_t extent = index < shape.batch ? extent_of(sequence, chunk) : 0;
      int64_t round_extent = 0;
      const int64_t start = round_start + scan(team.counted(extent), round_extent);
      round_start += round_extent;
      if (index >= shape.batch) continue;
      if (chunk > 0) {
        list_in_own_lanes(limits, sequence, static_cast<int>(start), static_cast<int>(extent), team, plan);
      } else {
        list_segments(limits, sequence, start, total, team, plan);
      }
    }
    if (chunk > 0) return;
    __syncthreads();
    for (int entry = shape.list_begin() + threadIdx.x; entry < shape.entries(); entry += kThreads) {
      link_segment(shape, entry, plan);
    }
  };

  const auto whole_sequences_will_do = [&] {
    write_plan(without_splits(shape), 0);
    __syncthreads();
    bool overloaded = false;
    for (int lane = threadIdx.x; lane < shape.lanes; lane += kThreads)
      overloaded |= is_overloaded(shape, total, plan, lane);
    return __syncthreads_or(overloaded) == 0;
  };
  if (!worth_trying_whole(shape) || !whole_sequences_will_do())
    write_plan(shape, own_lane_chunk(shape, total, total_extent));

  if (!masking.skips_tokens()) return;
  __syncthreads();
  for (int entry = threadIdx.x; entry < shape.entries(); entry += kThreads)
    plan[entry] = within(whole_sequence_at(plan[entry].sequence.index), plan[entry]);
}

}  // namespace

void load_planners() {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, make_even_plan), "loading the planner");
  check_cuda(cudaFuncGetAttributes(&attributes, make_plan), "loading the planner");
}

void enqueue_plan(const EvenSplits& shape, const Masking& masking, const mla_sequences& sequences,
                  Segment* plan, void* stream) {
  const int blocks = ceil_div(shape.batch * shape.splits.value, kEvenThreads);
  make_even_plan<<<blocks, kEvenThreads, 0, static_cast<cudaStream_t>(stream)>>>(shape, masking, sequences,
                                                                                 plan);
  check_cuda(cudaGetLastError(), "launching the planner");
}

void enqueue_plan(PlanShape shape, const Masking& masking, const mla_sequences& sequences, Segment* plan,
                  void* stream, ShortPlan other) {
  shape.window = other.shape.window = 0;
  make_plan<<<1, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(shape, masking, sequences, plan, other);
  check_cuda(cudaGetLastError(), "launching the planner");
}

}  // namespace mla::fused
