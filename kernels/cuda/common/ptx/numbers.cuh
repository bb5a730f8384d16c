// Conversions and arithmetic on pairs packed in a word. The first of a pair is the low half.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace mla::ptx {

__device__ __forceinline__ uint32_t pack_pair(bool bf16, float low, float high) {
  uint32_t pair;
  if (bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

__device__ __forceinline__ float2 unpack_pair(bool bf16, uint32_t pair) {
  if (bf16) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  return __half22float2(reinterpret_cast<const __half2&>(pair));
}

// Eight 16-bit values: the unit in which Q is read and results are written.
__device__ __forceinline__ uint4 pack_eight(bool bf16, const float (&values)[8]) {
  if (bf16) {
    return {pack_pair(true, values[0], values[1]), pack_pair(true, values[2], values[3]),
            pack_pair(true, values[4], values[5]), pack_pair(true, values[6], values[7])};
  }
  return {pack_pair(false, values[0], values[1]), pack_pair(false, values[2], values[3]),
          pack_pair(false, values[4], values[5]), pack_pair(false, values[6], values[7])};
}

__device__ __forceinline__ void unpack_eight(bool bf16, uint4 packed, float (&values)[8]) {
  const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = unpack_pair(bf16, words[i]);
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }
}

// The exponent of the power of two that gives a 16-bit magnitude the exponent `top`.
__device__ __forceinline__ int exponent_to_reach(int top, bool bf16, uint32_t magnitude) {
  const int exponent = static_cast<int>(__float_as_uint(unpack_pair(bf16, magnitude).x) >> 23) - 127;
  return magnitude == 0 ? 0 : min(top - exponent, 126);
}

__device__ __forceinline__ uint32_t multiply_add_fp16_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

__device__ __forceinline__ uint32_t multiply_bf16_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000));
  return product;
}

// The bits of `chosen` where the mask is set, and those of `other` elsewhere. Written in C++ with a constant
// mask, it would take two instructions.
__device__ __forceinline__ uint32_t select_bits(uint32_t mask, uint32_t chosen, uint32_t other) {
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "r"(mask), "r"(chosen), "r"(other));
  return bits;
}

// __byte_perm, but a selector of 8 or more gives that byte's sign in all its bits.
__device__ __forceinline__ uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

// One half of a pair in both halves. It costs nothing as the operand of a multiplication of pairs.
__device__ __forceinline__ uint32_t repeat_half(uint32_t pair, int half) {
  uint32_t repeated;
  if (half == 0) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {low, low}; }"
        : "=r"(repeated)
        : "r"(pair));
  } else {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high}; }"
        : "=r"(repeated)
        : "r"(pair));
  }
  return repeated;
}

// Four e4m3 bytes as two fp16 pairs. Needs sm_89.
__device__ __forceinline__ void widen_fp8(uint32_t bytes, uint32_t& low, uint32_t& high) {
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
      " cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(low), "=r"(high)
      : "r"(bytes));
}

__device__ __forceinline__ uint32_t narrow_to_fp8(float a, float b, float c, float d) {
  uint32_t bytes;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, "
      "%3;"
      " mov.b32 %0, {low, high}; }"
      : "=r"(bytes)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return bytes;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// cap x tanh(score / cap). The hardware's tanh is too coarse to be multiplied by a cap of 50.
__device__ __forceinline__ float soft_cap(float score, float cap) {
  constexpr float kTwoLog2e = 2.885390081777927F;
  const float x = __fdividef(score, cap);
  const float near_zero = score * (1 - x * x * (1.0F / 3));  // where the other form cancels
  const float elsewhere = cap * (1 - __fdividef(2, fast_exp2(x * kTwoLog2e) + 1));
  return fabsf(x) < 0.03F ? near_zero : elsewhere;
}

}  // namespace mla::ptx
