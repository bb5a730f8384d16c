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
__device__ __forceinline__ void start_cta(const Arguments& args, typename S::Shared& shared) {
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
}

// The walk over the segments of the score warps or the value warps, one of which checks the plan.
template <bool ChecksPlan, int Threads, typename Body>
__device__ __forceinline__ void walk_plan(const Arguments& args, int thread, Body&& body) {
  if constexpr (ChecksPlan) {
    for_each_segment(args, check_plan(args, thread, Threads, [] {}), body);
  } else {
    for_each_segment(
        args, cta_lane(args), [](const Segment&) {}, body);
  }
}

}  // namespace mla::fused::latent
