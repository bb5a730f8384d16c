// V is the first columns of K. Where decoding is what takes the time, the score warps leave the fragments
// that they have decoded beside their message, and the value warps read them transposed.
#pragma once

#include "kernels/cuda/mla/cache_half.cuh"

namespace mla::fused::latent {

template <int Tokens, int VDim>
class alignas(128) DecodedValues {
 public:
  // 16 tokens and the 16 columns of a step of the score.
  __device__ void keep(int first_token, int step, const ptx::Fragment& keys) {
    if (step < VDim / 16)
      ptx::store_matrices<false>(ptx::shared_address(rows_[first_token / 16][step] + threadIdx.x % 32), keys);
  }

  // Transposing a fragment also swaps its second and third matrix.
  __device__ HalfBlock read(int first_token, int block) const {
    const uint32_t row = threadIdx.x % 8 + threadIdx.x / 8 % 2 * 16 + threadIdx.x / 16 % 2 * 8;
    HalfBlock values;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      ptx::load_matrices<true>(ptx::shared_address(rows_[first_token / 16][2 * block + i] + row),
                               values.halves[i]);
    return values;
  }

 private:
  uint4 rows_[Tokens / 16][VDim / 16][32];  // of a fragment's four matrices
};

template <int VDim>
class DecodedValues<0, VDim> {};

}  // namespace mla::fused::latent
