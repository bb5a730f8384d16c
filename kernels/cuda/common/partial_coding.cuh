// Partial results are fp16, since bf16 ones would add as much error as the rounding of the output. What fp16
// lacks in range is made up for by a power of two.
#pragma once

#include <cfloat>

#include "base/portable.hpp"
#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "mla/types.h"

namespace mla::fused {

// fp8's largest value is known, so a fixed factor puts it at the top of fp16's range.
__device__ __forceinline__ float partial_gain(int kv_format) { return kv_format == MLA_KV_FP8 ? 128 : 1; }

// Whether packets carry a Range. Where the cache and the output are both fp16, its own range will do.
__device__ __forceinline__ bool partials_have_ranges(int kv_format, bool q_is_bf16) {
  return kv_format != MLA_KV_FP8 && (kv_format != MLA_KV_FP16 || q_is_bf16);
}

// One of the 16 ranges that the four high bits of an fp32 exponent tell apart. Each fits fp16 with room to
// spare. A packet holds those bits in place of the last two bits of its first two values.
class Range {
 public:
  Range() = default;
  // That of values no larger than the float with these bits.
  __device__ explicit Range(uint32_t bound_bits) : bits_(bound_bits & kBits) {}

  // `factor` times what puts the values below 2^15. It stays finite, so that zeros stay zeros.
  __device__ float fitted(float factor) const {
    return fminf(factor * float_of((253 << 23) - bits_), FLT_MAX);
  }
  // What takes them back. It is itself in the range.
  __device__ float unit() const { return float_of(bits_ | 1 << 23); }

  __device__ uint4 mark(uint4 packet) const {
    packet.x = ptx::select_bits(kMarks, (bits_ >> 27) * (1 << 14 | 1), packet.x);
    return packet;
  }

  __device__ static Range take_from(uint4& packet) {
    const uint32_t marks = packet.x & kMarks;
    packet.x ^= marks;
    return Range(marks * (1 << 27 | 1 << 13));
  }

 private:
  static constexpr uint32_t kBits = 0x78000000;
  static constexpr uint32_t kMarks = 0x00030003;

  uint32_t bits_;
};

// A bound on the sizes of `Count` values. Their sum is quicker to find than their maximum.
template <int Count, int First = 0, typename Value>
__device__ __forceinline__ float bound_of(Value&& value) {
  if constexpr (Count == 1) {
    return fabsf(value(First));
  } else {
    return bound_of<Count / 2, First>(value) + bound_of<Count - Count / 2, First + Count / 2>(value);
  }
}

// The ranges of a thread's two rows, whose bounds travel between lanes in one word.
class RangePair {
 public:
  RangePair() = default;
  __device__ RangePair(float first_bound, float second_bound) {
    halves_ = __byte_perm(bits_of(first_bound), bits_of(second_bound), 0x7632);
  }

  __device__ void widen_to_lane(int partner) {
    halves_ = __vmaxu2(halves_, __shfl_xor_sync(ptx::kAllLanes, halves_, partner));
  }

  __device__ Range operator[](int row) const { return Range(row == 0 ? halves_ << 16 : halves_); }

 private:
  uint32_t halves_;
};

__device__ __forceinline__ uint4 pack_with_range(float (&values)[8]) {
  const Range range(bits_of(bound_of<8>([&](int i) { return values[i]; })));
#pragma unroll
  for (float& value : values) value *= range.fitted(1);
  return range.mark(ptx::pack_eight(false, values));
}

}  // namespace mla::fused
