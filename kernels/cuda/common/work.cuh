// A CTA's walk over its segments. Each role of the CTA walks on its own.
//
// `Args` are the MLA or the GQA kernel's arguments, each with its own row_tile_of(), query_row() and
// value_scale_of().
#pragma once

#include "kernels/common/padding.hpp"
#include "kernels/cuda/common/extras.cuh"
#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"

namespace mla::fused {

template <typename Args>
__device__ __forceinline__ int cta_lane(const Args& args) {
  return args.schedule.row_tiles.quotient(blockIdx.x);
}

template <typename Args>
__device__ __forceinline__ int cta_row_tile(const Args& args) {
  return blockIdx.x - cta_lane(args) * args.schedule.row_tiles.value;
}

// The query rows of a sequence that this CTA serves.
struct RowTile {
  int first;
  int count;
};

struct QueryRow {
  int query;
  int head;
};

// What the partial results are sums of. A kernel that serves one format names it, and gets only its code.
struct MergedCache {
  int format;
  float scale;
};

// Every thread passes it before it uses an mbarrier, so it also publishes those.
inline constexpr int kPlanCheckBarrier = 4;

// For the role that has checked the plan (plan_check.cuh). `index` is for a body that cannot spare the
// registers for the segment, and reads it again.
template <typename Args, typename Body>
__device__ __forceinline__ void for_each_segment(const Args& args, int index, Body&& body) {
  do {
    const Segment segment = args.schedule.plan[index];
    const RowTile rows = row_tile_of(args, segment.sequence);
    if (segment.exists() && rows.count > 0) body(segment, rows, index);
    index = segment.next;
  } while (index != 0);
}

// For the other roles, which start at the CTA's lane. They wait for the check once they have their entry and
// have shown it to `preview`. Returns the last entry.
template <typename Args, typename Preview, typename Body>
__device__ __forceinline__ int for_each_segment(const Args& args, int index, Preview&& preview, Body&& body) {
  ptx::follow_previous_kernel();
  // What the compiler moves out of the loop is worked out while this first entry is on its way.
  for (Segment segment = args.schedule.plan[index];; segment = args.schedule.plan[index]) {
    preview(segment);
    if (index == cta_lane(args) &&
        __any_sync(ptx::kAllLanes, ptx::any_of_threads<kPlanCheckBarrier>(blockDim.x, false))) {
      ptx::sync_threads<kPlanCheckBarrier>(blockDim.x);
      index += args.schedule.entries;
      continue;
    }
    const RowTile rows = row_tile_of(args, segment.sequence);
    if (segment.exists() && rows.count > 0) body(segment, rows, index);
    if (segment.next == 0) return index;
    index = segment.next;
  }
}

// For a kernel that reads lists. `token` takes the place of the plan's index.
template <typename Args, typename Body>
__device__ __forceinline__ void for_each_listed_segment(const Args& args, Body&& body) {
  const Parts& parts = args.extras.parts;
#pragma unroll 1
  for (int token = parts.first_token(cta_lane(args)); token <= parts.last_token(cta_lane(args)); ++token)
    body(parts.segment(cta_lane(args), token), token);
}

// With no plan to check, this is where every thread of such a kernel learns that the mbarriers are ready.
__device__ __forceinline__ void await_barriers() { ptx::sync_threads<kPlanCheckBarrier>(blockDim.x); }

// By the first `Threads` threads of every CTA.
template <int Threads, typename Args>
__device__ __forceinline__ void clear_padding(const Args& args, int v_dim) {
  if (args.tensors.rows == 0) return;
  constexpr int kWarps = Threads / 32;
  Padding::of(args.sequences, args.tensors, args.batch, args.q_len, args.heads.value, v_dim)
      .clear(blockIdx.x * kWarps + threadIdx.x / 32, args.schedule.ctas * kWarps, threadIdx.x % 32, 32);
  __syncwarp();
}

}  // namespace mla::fused
