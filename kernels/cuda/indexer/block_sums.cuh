#pragma once

#include "kernels/cuda/common/ptx/shared.cuh"

namespace mla::gpu_indexer {

// Over this lane and those before it.
template <typename T>
__device__ __forceinline__ T sum_up_to_lane(T own) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const T earlier = __shfl_up_sync(ptx::kAllLanes, own, step);
    if (threadIdx.x % 32 >= step) own += earlier;
  }
  return own;
}

// Sums over the warps of a CTA, with one barrier. Another must come before it is used again.
struct WarpSums {
  int totals[32];

  struct Result {
    int before;  // this warp
    int all;
  };

  // The last lane gives the warp's total.
  template <int Threads>
  __device__ Result add(int total) {
    const uint32_t lane = threadIdx.x % 32;
    if (lane == 31) totals[threadIdx.x / 32] = total;
    __syncthreads();
    const int other = lane < Threads / 32 ? totals[lane] : 0;
    return {__reduce_add_sync(ptx::kAllLanes, lane < threadIdx.x / 32 ? other : 0),
            __reduce_add_sync(ptx::kAllLanes, other)};
  }
};

}  // namespace mla::gpu_indexer
