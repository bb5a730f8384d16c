// Writes a compute warp's sums, which it holds by columns, as fp16 rows in shared memory.
#pragma once

#include "kernels/cuda/gqa/shape.cuh"

namespace mla::gqa {

// `factors` scale this lane's two rows.
template <typename S>
__device__ __forceinline__ void store_result_rows(const Shared& shared, int warp, int lane,
                                                  const float (&sums)[S::kVDim / 16][4],
                                                  const float (&factors)[2]) {
  constexpr int kRun = S::Cache::Values::kRun;
  if constexpr (S::kHopper && kRun == 1) {
    const uint32_t columns = S::result_address(shared, warp, lane % 8) + lane / 8 * 16;
#pragma unroll
    for (int step = 0; step < S::kVDim / 16; step += 2) {
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &sums[step + i / 2][i % 2 * 2];
        words[i] = ptx::pack_pair(false, pair[0] * factors[0], pair[1] * factors[1]);
      }
      ptx::store_matrices<true>(columns + 32 * step, words);
    }
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t columns = S::result_address(shared, warp, lane % 4 * 2 + i);
#pragma unroll
      for (int step = 0; step < S::kVDim / 16; ++step) {
        const uint32_t pair =
            ptx::pack_pair(false, sums[step][i] * factors[i], sums[step][i + 2] * factors[i]);
        const uint32_t first = columns + 2 * (16 * step + lane / 4 * kRun);
        if constexpr (kRun == 2) {
          ptx::shared_at<uint32_t>(first) = pair;
        } else {
          ptx::shared_at<uint16_t>(first) = pair;
          ptx::shared_at<uint16_t>(first + 16) = pair >> 16;
        }
      }
    }
  }
}

}  // namespace mla::gqa
