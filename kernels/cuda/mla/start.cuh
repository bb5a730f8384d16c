// A CTA's first microsecond. On a small batch it is a fifth of the call, so no warp waits for another until
// the plan has come.
#pragma once

#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent {

// The shuffle tells the compiler that a warp takes one branch, which wgmma needs.
__device__ __forceinline__ int own_warpgroup() {
  return __shfl_sync(ptx::kAllLanes, threadIdx.x / kGroupThreads, 0);
}

template <typename S>
__device__ __forceinline__ void start_cta(const typename S::Args& args, typename S::Shared& shared) {
  // Of the role that neither loads nor checks the plan.
  constexpr int kIdleThread = kGroupThreads + (S::kScoreWarpsCheckPlan ? S::kScoreThreads : 0);
  if (threadIdx.x == kIdleThread) {
#if __CUDA_ARCH__ >= 900
    if (args.box_tokens > 0) ptx::prefetch_tensor_map(&args.cache_map);
#endif
    shared.init_barriers();
    ptx::publish_to_async_proxy();
  }
  __syncwarp();
  if constexpr (S::kMayBePaired) {
    if (args.paired) ptx::sync_cluster();
  }
}

// Whether a tile comes by TMA. What comes by cp.async needs a fence before wgmma reads it.
template <typename S>
__device__ __forceinline__ bool is_boxed(const Arguments& args, int begin, int end) {
  return S::Engine::kHopper && args.box_tokens > 0 && begin + S::kTokens <= end &&
         (begin & (args.box_tokens - 1)) == 0;
}

// The walk over the segments of the score warps or the value warps, one of which checks the plan.
template <typename S, bool ChecksPlan, int Threads, typename Body>
__device__ __forceinline__ void walk_plan(const typename S::Args& args, int thread, Body&& body) {
  if constexpr (S::kListed) {
    await_barriers();
    for_each_listed_segment(args, [&](const Segment& segment, int token) {
      body(segment, row_tile_of(args, segment.sequence), token);
    });
  } else if constexpr (ChecksPlan) {
    for_each_segment(args, check_plan(args, thread, Threads, [] {}), body);
  } else {
    for_each_segment(
        args, cta_lane(args), [](const Segment&) {}, body);
  }
}

// For a role that needs only the tiles themselves. `body` is called once `ready` has come for a tile, and
// releases it.
template <typename S, typename Body>
__device__ __forceinline__ void for_each_tile(const typename S::Args& args, typename S::Shared& shared,
                                              ptx::PhaseBarrier* ready, ptx::RingCursor& stage,
                                              const Segment& segment, Body&& body) {
  if constexpr (S::kListed) {
    while (__any_sync(ptx::kAllLanes,
                      await_listed_tile(shared, ready, shared.tile_empty, stage, args.stages) != 0))
      body();
  } else {
    for (int left = segment.token_end - segment.token_begin; left > 0; left -= S::kTokens) {
      ready[stage.index].wait(stage.parity);
      body();
    }
  }
}

// From the index that the walk gave with it.
template <typename S>
__device__ __forceinline__ Segment segment_at(const typename S::Args& args, int index) {
  if constexpr (S::kListed) return args.extras.parts.segment(cta_lane(args), index);
  return args.schedule.plan[index];
}

}  // namespace mla::fused::latent
