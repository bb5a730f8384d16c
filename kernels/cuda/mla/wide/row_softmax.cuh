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

  // A tile's weights, and the factors for the sums so far of this thread's two rows.
  struct Weights {
    ptx::Fragment steps[S::kTokens / 16];
    float totals[2];
    float rescales[2] = {1, 1};
    bool rescaled = false;  // in this warp, perhaps

    // As core matrices.
    __device__ void store(uint32_t panel) const {
#pragma unroll
      for (int step = 0; step < S::kTokens / 16; ++step) store_cores(panel, step, steps[step]);
    }

    __device__ void store_rescales(float* of_rows) const {
      if (const int half = threadIdx.x % 4; half < 2)
        of_rows[first_own_row() + 8 * half] = half == 0 ? rescales[0] : rescales[1];
    }
  };

  // The weights are worked out before the vote on whether they will do, so that all else hides behind their
  // exponentials. An `unusual` tile's scores are first given to `adjust`.
  template <typename Adjust>
  __device__ Weights take(Scores& scores, bool unusual, Adjust&& adjust) {
    Weights weights;
    const bool outgrown = weigh(scores, weights);
    if (__builtin_expect(__any_sync(ptx::kAllLanes, outgrown || unusual), 0)) {
      if (unusual) adjust();
#pragma unroll
      for (int half = 0; half < 2; ++half) weights.rescales[half] = raise(scores, half);
      weights.rescaled = true;
      weigh(scores, weights);
    }
    sums_[0] += weights.totals[0];
    sums_[1] += weights.totals[1];
    return weights;
  }

  // For the tile from token `begin`. No row masks a token that is `open`.
  __device__ Weights cap_mask_and_take(Scores& scores, float soft_cap, const TokenSpan* spans, Seen open,
                                       int begin) {
    return take(scores, begin < open.begin || begin + S::kTokens > open.end || soft_cap != 0, [&] {
      apply_soft_cap(scores, soft_cap);
      mask(scores, spans, begin);
    });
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
  __device__ static void mask(Scores& scores, const TokenSpan* spans, int begin) {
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

  // Returns whether a score has outgrown its reference. Its row's total tells, and so does a NaN.
  __device__ bool weigh(const Scores& scores, Weights& weights) const {
#pragma unroll
    for (int i = 0; i < S::kTokens / 4; ++i) {
      const float* pair = &scores[i / 2][i % 2 * 2];
      const float even = ptx::fast_exp2(pair[0] - references_[i % 2]);
      const float odd = ptx::fast_exp2(pair[1] - references_[i % 2]);
      weights.totals[i % 2] = i < 2 ? even + odd : weights.totals[i % 2] + (even + odd);
      weights.steps[i / 4][i % 4] = ptx::pack_pair(S::kBf16, even, odd);
    }
    constexpr float kLargestWeight = 1 << static_cast<int>(kLargestExponent);
    return !(weights.totals[0] <= kLargestWeight && weights.totals[1] <= kLargestWeight);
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
    const float factor = raise_reference<S::kBf16>(references_[half], peak, low);
    sums_[half] *= factor;
    return factor;
  }

  float references_[2];
  float sums_[2];  // over this thread's tokens only
};

}  // namespace mla::fused::latent::wide
