// The same arithmetic on both targets. What gfx950 does in one instruction, gfx942 builds from several.
#pragma once

#include <numbers>

#include "kernels/formats/format.hpp"
#include "kernels/hip/device/vectors.hpp"

namespace mla::hip::MLA_GFX {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kLn2 = std::numbers::ln2_v<float>;
inline constexpr float kNoPeak = -__FLT_MAX__;  // finite, so that an empty row makes no NaN
inline constexpr float kMasked = -__builtin_inff();

inline constexpr uint32_t kLowHalves = 0x05040100;
inline constexpr uint32_t kHighHalves = 0x07060302;

#if MLA_ARCH == 942

MLA_DEVICE Floats4 mfma_bf16_k32(Words4 a, Words4 b, Floats4 sums) {
  sums = mfma_bf16_k16(Words2{a[0], a[1]}, Words2{b[0], b[1]}, sums);
  return mfma_bf16_k16(Words2{a[2], a[3]}, Words2{b[2], b[3]}, sums);
}

MLA_DEVICE Floats4 mfma_fp16_k32(Words4 a, Words4 b, Floats4 sums) {
  sums = mfma_fp16_k16(Words2{a[0], a[1]}, Words2{b[0], b[1]}, sums);
  return mfma_fp16_k16(Words2{a[2], a[3]}, Words2{b[2], b[3]}, sums);
}

MLA_DEVICE uint32_t floats_to_bf16_truncated(Floats2 pair) {
  return permute(bits_of(pair[0]), bits_of(pair[1]), kHighHalves);
}

MLA_DEVICE uint32_t floats_to_bf16(float first, float second) {
  const auto rounded = [](float value) {
    const uint32_t bits = bits_of(value);
    // Rounding a NaN up could carry into the sign, and leave a zero.
    return __builtin_isnan(value) ? 0x7FC00000 : bits + 0x7FFF + (bits >> 16 & 1);
  };
  return permute(rounded(first), rounded(second), kHighHalves);
}

template <bool High>
MLA_DEVICE uint32_t fp8_to_bf16(uint32_t word, float scale = 1) {
  return floats_to_bf16_truncated(fp8_to_floats<High>(word) * scale);
}

template <bool High>
MLA_DEVICE uint32_t fp8_to_fp16(uint32_t word) {
  const Floats2 pair = fp8_to_floats<High>(word);
  return floats_to_fp16_truncated(pair[0], pair[1]);
}

// The low nibble of each byte as e4m3fnuz. That has no -0, so negative values have a table of their own.
MLA_DEVICE uint32_t nibbles_to_fp8(uint32_t word) {
  const uint32_t magnitudes = word & 0x07070707;
  return permute(permute(0x44403800, 0x54504C48, magnitudes), permute(0xC4C0B800, 0xD4D0CCC8, magnitudes),
                 (word >> 1 & 0x04040404) | 0x03020100);
}

// The four calls for a word share their look-ups and conversions.
template <int Byte>
MLA_DEVICE uint32_t fp4_to_bf16(uint32_t word, float scale) {
  const Floats2 even = fp8_to_floats<Byte >= 2>(nibbles_to_fp8(word)) * scale;
  const Floats2 odd = fp8_to_floats<Byte >= 2>(nibbles_to_fp8(word >> 4)) * scale;
  return floats_to_bf16_truncated(Floats2{even[Byte % 2], odd[Byte % 2]});
}

#endif

MLA_DEVICE uint32_t floats_to_halves(int dtype, float first, float second) {
  const uint32_t bf16 = floats_to_bf16(first, second);
  const uint32_t fp16 = floats_to_fp16(first, second);
  return dtype == MLA_DTYPE_BF16 ? bf16 : fp16;
}

MLA_DEVICE Words2 floats_to_halves(int dtype, Floats4 values) {
  return Words2{floats_to_halves(dtype, values[0], values[1]), floats_to_halves(dtype, values[2], values[3])};
}

MLA_DEVICE Words4 floats_to_halves(int dtype, Floats4 low, Floats4 high) {
  return Words4{floats_to_halves(dtype, low[0], low[1]), floats_to_halves(dtype, low[2], low[3]),
                floats_to_halves(dtype, high[0], high[1]), floats_to_halves(dtype, high[2], high[3])};
}

MLA_DEVICE float half_to_float(int dtype, uint16_t code) {
  const float fp16 = fp16_to_float(code);
  return dtype == MLA_DTYPE_BF16 ? Bf16::decode(code) : fp16;
}

MLA_DEVICE uint32_t floats_to_fp8x4(Floats4 values) {
  return floats_to_fp8<true>(values[2], values[3], floats_to_fp8<false>(values[0], values[1], 0));
}

MLA_DEVICE Words4 fp4x8_to_bf16(uint32_t word, float scale) {
  return Words4{fp4_to_bf16<0>(word, scale), fp4_to_bf16<1>(word, scale), fp4_to_bf16<2>(word, scale),
                fp4_to_bf16<3>(word, scale)};
}

// cap x tanh(score / cap). Near 0 the quotient of exponentials would cancel, which a large cap magnifies.
MLA_DEVICE float soft_capped(float score, float cap) {
  const float x = score * reciprocal_of(cap);
  const float square = x * x;
  if (square < 0.01F) return score * (1 + square * (square * (2.0F / 15) - 1.0F / 3));
  return cap * (1 - 2 * reciprocal_of(exp2_of(2 * kLog2E * x) + 1));
}

// What a head's sink adds to a total that is weighted by 2^(score - peak).
MLA_DEVICE float sink_weight(const mla_geometry& geometry, const float* sinks, int head, float peak) {
  return geometry.sinks == 0 ? 0 : exp2_of(sinks[head] * kLog2E - peak);
}

MLA_DEVICE float add(float a, float b) { return a + b; }

// Combines the lanes whose indices differ only in bits from `lowest_bit` up. Each gets the same bits.
template <typename Combine>
MLA_DEVICE float reduce_lanes(float value, int lowest_bit, Combine combine) {
  for (int mask = lowest_bit; mask < kLanes; mask *= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
}

// The same over a workgroup.
template <typename Combine>
MLA_DEVICE float reduce_group(float value, Combine combine) {
  struct Waves {
    float values[kWaves];
  };
  auto& waves = lds<Waves>().values;
  value = reduce_lanes(value, 1, combine);
  if (thread_index() % kLanes == 0) waves[wave_index()] = value;
  barrier();
  value = combine(combine(waves[0], waves[1]), combine(waves[2], waves[3]));
  barrier();
  return value;
}

}  // namespace mla::hip::MLA_GFX
