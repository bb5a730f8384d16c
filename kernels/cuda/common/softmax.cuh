// An online softmax in base 2, against a reference that may lag behind the true maximum. The sums are
// rescaled only when a score outgrows its row's reference, which after a few tiles is rare.
#pragma once

#include <cfloat>

#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/common/results.cuh"

namespace mla::fused {

// Finite, so that a masked score less the reference is -inf and no NaN.
inline constexpr float kNoReference = -FLT_MAX;

// No weight passes 2^15, which fp16 holds.
inline constexpr float kLargestExponent = 15;

__device__ __forceinline__ bool outgrows(float score, float reference) {
  return score - reference > kLargestExponent;
}

// The same for scores less their references. Positive floats order as integers, of which one instruction
// takes three. A NaN counts too, or it would hide the scores of other rows.
template <int Groups>
__device__ __forceinline__ bool any_outgrows(const float (&exponents)[Groups][4]) {
  int largest[2] = {};
#pragma unroll
  for (int i = 0; i < 2 * Groups; ++i) {
    const float* pair = &exponents[i / 2][i % 2 * 2];
    largest[i % 2] = __vimax3_s32(largest[i % 2], __float_as_int(pair[0]), __float_as_int(pair[1]));
  }
  return max(largest[0], largest[1]) > __float_as_int(kLargestExponent);
}

// A new maximum weighs 2^6, which leaves later scores room to rise. But one that towers over `low`, a low
// score near it, is a sink: it weighs up to 2^14, so that the other weights stay above fp16's underflow.
// Returns the factor for the sums so far.
template <bool Bf16Weights>
__device__ __forceinline__ float raise_reference(float& reference, float peak, float low) {
  const float old = reference;
  reference = fmaxf(old, Bf16Weights ? peak - 6 : fmaxf(fminf(peak - 6, low + 6), __fadd_ru(peak, -14)));
  return ptx::fast_exp2(old - reference);
}

template <int Groups>
__device__ __forceinline__ void apply_soft_cap(float (&scores)[Groups][4], float cap) {
  if (__builtin_expect(cap == 0, 1)) return;
#pragma unroll
  for (int i = 0; i < 4 * Groups; ++i)
    scores[i / 4][i % 4] = ptx::soft_cap(scores[i / 4][i % 4], cap * kLog2e);
}

}  // namespace mla::fused
