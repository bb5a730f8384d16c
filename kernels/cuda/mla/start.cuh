// The MLA kernel's part of common/start.cuh.
#pragma once

#include "kernels/cuda/common/start.cuh"
#include "kernels/cuda/mla/rows.cuh"

namespace mla::fused::latent {

template <typename Shared>
__device__ __forceinline__ void start_cta(const Arguments& args, Shared& shared) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x == 32 && args.box_tokens > 0) ptx::prefetch_tensor_map(&args.cache_map);
#endif
  if (threadIdx.x < 32) {
    shared.init_barriers(threadIdx.x);
    ptx::publish_to_async_proxy();
  }
  warm_arguments<sizeof(CUtensorMap)>(args);
  __syncthreads();
}

// The walk over the segments of the score warps or the value warps, one of which checks the plan.
template <bool ChecksPlan, int Threads, typename Body>
__device__ __forceinline__ void walk_plan(const Arguments& args, int thread, Body&& body) {
  if constexpr (ChecksPlan) {
    for_each_segment(args, check_plan(args, thread, Threads, [] {}), body);
  } else {
    for_each_segment(
        args, cta_lane(args), [] {}, body);
  }
}

}  // namespace mla::fused::latent
