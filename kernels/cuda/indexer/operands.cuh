// The two forms in which keys and Q go to the tensor cores.
#pragma once

#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/indexer/key_ring.cuh"

namespace mla::gpu_indexer {

// Exact. The fp8 tensor cores keep about 13 bits of a sum, which changes the choice.
template <typename Widening>
struct WidenedOperands {
  using Cache = fused::Fp8Cache<Widening>;
  static constexpr ptx::Element kElement = ptx::Element::kFp16;
  static constexpr int kSteps = kKeyBytes / 16;
  static constexpr float kScoreScale = Widening::kDecodedScale * Widening::kDecodedScale;

  __device__ static void decode(const Slice& slice, ptx::Fragment (&keys)[kSteps]) {
#pragma unroll
    for (int i = 0; i < kSteps / 2; ++i) {
      typename Cache::KeyBlock{{slice.words[i][0], slice.words[i][1], slice.words[i][2], slice.words[i][3]}}
          .decode(reinterpret_cast<ptx::Fragment(&)[2]>(keys[2 * i]));
    }
  }

  // The `vector`-th 16 codes of a head.
  __device__ static void store_query(uint32_t row, int stride, int vector, uint4 codes) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint4 columns;
      Widening::widen(half == 0 ? codes.x : codes.z, columns.x, columns.y);
      Widening::widen(half == 0 ? codes.y : codes.w, columns.z, columns.w);
      Cache::store_query(row, stride, 2 * vector + half, columns);
    }
  }
};

// Precision `fast`.
struct CodedOperands {
  static constexpr ptx::Element kElement = ptx::Element::kFp8;
  static constexpr int kSteps = kKeyBytes / 32;
  static constexpr float kScoreScale = 1;

  __device__ static void decode(const Slice& slice, ptx::Fragment (&keys)[kSteps]) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) keys[i / 4][i % 4] = slice.words[i / 4][i % 4];
  }

  __device__ static void store_query(uint32_t row, int stride, int vector, uint4 codes) {
    ptx::shared_at<uint4>(row + vector * stride) = codes;
  }
};

}  // namespace mla::gpu_indexer
