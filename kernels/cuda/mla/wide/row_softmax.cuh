// For scores with query rows as their rows. Each warp has 16 of them against a whole tile, so a softmax needs
// nothing from other warps.
#pragma once

#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent::wide {

// The first of the two rows that a thread has of a product. The other is eight further.
__device__ __forceinline__ int first_own_row() {
  return threadIdx.x % kGroupThreads / 32 * 16 + threadIdx.x % 32 / 4;
}

// 64 rows as core matrices: [depth / 8][row / 8].
__device__ __forceinline__ uint64_t core_descriptor(uint32_t panel, int step) {
  return ptx::further(ptx::matrix_descriptor(panel, 1024, 128, ptx::Swizzle::kNone), step * 2048);
}

__device__ __forceinline__ void store_cores(uint32_t panel, int step, const ptx::Fragment& fragment) {
  const uint32_t lane = threadIdx.x % 32;
  ptx::store_matrices<false>(
      panel + step * 2048 + threadIdx.x % kGroupThreads / 32 * 256 + lane / 16 * 1024 + lane % 16 * 16,
      fragment);
}

template <typename S>
class RowSoftmax {
 public:
  using Scores = ptx::Accumulator<S::kTokens>;

  __device__ void start() {
    references_[0] = references_[1] = kNoReference;
    sums_[0] = sums_[1] = 0;
  }

  // To base 2. The product is rounded here, so that a huge score still equals the maximum made from it.
  __device__ static void scale(Scores& scores, float2 factors) {
#pragma unroll
    for (int i = 0; i < S::kTokens / 2; ++i)
      scores[i / 4][i % 4] = __fmul_rn(scores[i / 4][i % 4], i % 4 < 2 ? factors.x : factors.y);
  }

  // Of the tile from token `begin`. No row masks a token that is `open`.
  __device__ static void cap_and_mask(Scores& scores, float soft_cap, const TokenSpan* spans, Seen open,
                                      int begin) {
    if (__builtin_expect(begin >= open.begin && begin + S::kTokens <= open.end && soft_cap == 0, 1)) return;
    apply_soft_cap(scores, soft_cap);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TokenSpan span = spans[first_own_row() + 8 * half];
      const uint32_t offset = begin + threadIdx.x % 4 * 2 - span.first;
#pragma unroll
      for (int i = 0; i < S::kTokens / 4; ++i) {
        if (offset + i / 2 * 8 + i % 2 >= span.count) scores[i / 2][2 * half + i % 2] = -INFINITY;
      }
    }
  }

  // Turns a tile's scores into exponents, and leaves each row's factor for its sums so far. Returns whether
  // any of this warp's is not 1.
  __device__ bool take(const Scores& scores, Scores& exponents, float* rescales) {
    float factors[2] = {1, 1};
    subtract_references(scores, exponents);
    const bool outgrown = __any_sync(ptx::kAllLanes, any_outgrows(exponents));
    if (__builtin_expect(outgrown, 0)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) factors[half] = raise(scores, half);
      subtract_references(scores, exponents);
    }
    if (const int half = threadIdx.x % 4; half < 2)
      rescales[first_own_row() + 8 * half] = half == 0 ? factors[0] : factors[1];
    return outgrown;
  }

  // As core matrices.
  __device__ void store_weights(const Scores& exponents, uint32_t panel) {
#pragma unroll
    for (int step = 0; step < S::kTokens / 16; ++step) {
      ptx::Fragment weights;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &exponents[2 * step + i / 2][i % 2 * 2];
        const float even = ptx::fast_exp2(pair[0]);
        const float odd = ptx::fast_exp2(pair[1]);
        sums_[i % 2] += even + odd;
        weights[i] = ptx::pack_pair(S::kBf16, even, odd);
      }
      store_cores(panel, step, weights);
    }
  }

  template <typename Destinations>
  __device__ void finish(const typename S::Args& args, const Segment& segment, Destinations& destinations) {
#pragma unroll
    for (float& sum : sums_) {
      sum += __shfl_xor_sync(ptx::kAllLanes, sum, 1);
      sum += __shfl_xor_sync(ptx::kAllLanes, sum, 2);
    }
    if (const int half = threadIdx.x % 4; half < 2) {
      destinations.set(args, segment, row_tile_of(args, segment.sequence), first_own_row() + 8 * half,
                       half == 0 ? references_[0] : references_[1], half == 0 ? sums_[0] : sums_[1],
                       S::Cache::kDecodedScale, scale_of_tiles<S>(args));
    }
  }

 private:
  __device__ void subtract_references(const Scores& scores, Scores& exponents) const {
#pragma unroll
    for (int i = 0; i < S::kTokens / 2; ++i)
      exponents[i / 4][i % 4] = scores[i / 4][i % 4] - references_[i % 4 / 2];
  }

  __device__ float raise(const Scores& scores, int half) {
    float peaks[2] = {-INFINITY, -INFINITY};  // of the tile's earlier and later tokens
#pragma unroll
    for (int i = 0; i < S::kTokens / 4; ++i)
      peaks[i / (S::kTokens / 8)] = fmaxf(peaks[i / (S::kTokens / 8)], scores[i / 2][2 * half + i % 2]);
    float peak = fmaxf(peaks[0], peaks[1]);
    float low = fminf(peaks[0], peaks[1]);
#pragma unroll
    for (int lanes = 1; lanes < 4; lanes *= 2) {
      peak = fmaxf(peak, __shfl_xor_sync(ptx::kAllLanes, peak, lanes));
      if (!S::kBf16) low = fminf(low, __shfl_xor_sync(ptx::kAllLanes, low, lanes));
    }
    const float factor =
        outgrows(peak, references_[half]) ? raise_reference<S::kBf16>(references_[half], peak, low) : 1;
    sums_[half] *= factor;
    return factor;
  }

  float references_[2];
  float sums_[2];  // over this thread's tokens only
};

}  // namespace mla::fused::latent::wide
