// At 64 rows the tensor cores are the limit, and score warps cannot work out a softmax while their own
// product runs. The value warps' product must fill that time. It would not if it started as soon as it could,
// beside the next scores. So the score warps keep a tile's weights back until those scores are nearly done.
#pragma once

#include "kernels/cuda/common/ptx/shared.cuh"

namespace mla::fused::latent {

class HeldArrival {
 public:
  __device__ void hold(ptx::PhaseBarrier& barrier) { address_ = barrier.address(); }

  // Without a branch, which would make ptxas wait for each wgmma around it.
  __device__ void release() {
    ptx::PhaseBarrier::arrive_unless_null(address_);
    address_ = 0;
  }

 private:
  uint32_t address_ = 0;
};

}  // namespace mla::fused::latent
