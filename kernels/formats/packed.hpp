// DeepSeek's packed rows, as Packing lays them out. fp8_dsv4 has E8M0 scales, and the others fp32.
#pragma once

#include <cstddef>

#include "kernels/formats/format.hpp"

namespace mla {

// Where the first row's scales lie in a page.
MLA_PORTABLE int64_t packed_scales_offset(int kv_format, int64_t page_size) {
  const Packing packing = packing_of(kv_format);
  return packing.plane_bytes > 0 ? page_size * packing.row_bytes : packing.scaled_values();
}

MLA_PORTABLE float packed_scale(int kv_format, const uint8_t* scales, ptrdiff_t group) {
  if (kv_format == MLA_KV_FP8_DSV4) return Mxfp4::decode_scale(scales[group]);
  float scale = 0;
  memcpy(&scale, scales + group * sizeof scale, sizeof scale);
  return scale;
}

MLA_PORTABLE float decode_packed_value(int kv_format, const uint8_t* row, const uint8_t* scales, int column) {
  const Packing packing = packing_of(kv_format);
  if (column < packing.scaled_values())
    return Fp8::decode(row[column]) * packed_scale(kv_format, scales, column / packing.group);
  return decode_value(MLA_KV_BF16, row + packing.tail_offset(), nullptr, column - packing.scaled_values());
}

// fp8_dsv4 can hold only powers of two.
enum class PackedScales : uint8_t { kPowersOfTwo, kUnrounded };

// The engines' rules, whose lower limit applies to the scale in fp8_dsv32 and to amax in the others.
MLA_PORTABLE float choose_packed_scale(int kv_format, PackedScales kind, float amax) {
  constexpr float kLeast = 1e-4F;
  constexpr uint32_t kMantissa = 0x7FFFFF;
  const bool limits_scale = kv_format == MLA_KV_FP8_DSV32;
  const float scale =
      limits_scale ? greater(amax / Fp8::kLargest, kLeast) : greater(amax, kLeast) / Fp8::kLargest;
  if (kind == PackedScales::kUnrounded && kv_format != MLA_KV_FP8_DSV4)
    return limits_scale ? amax / Fp8::kLargest : scale;
  return float_of((bits_of(scale) + kMantissa) & ~kMantissa);
}

// What is rounded to a code. Engines divide an indexer's keys and multiply a latent, which rounds otherwise.
MLA_PORTABLE float packed_quotient(int kv_format, float value, float scale) {
  if (kv_format == MLA_KV_FP8_INDEXER) return value / scale;
  return value * (scale >= power_of_two(-126) ? 1 / scale : 0);
}

MLA_PORTABLE void set_packed_scale(int kv_format, uint8_t* scales, ptrdiff_t group, float scale) {
  if (kv_format == MLA_KV_FP8_DSV4) {
    scales[group] = static_cast<uint8_t>(bits_of(scale) >> 23);
  } else {
    memcpy(scales + group * sizeof scale, &scale, sizeof scale);
  }
}

MLA_PORTABLE void encode_packed_row(int kv_format, PackedScales kind, const float* values, uint8_t* row,
                                    uint8_t* scales) {
  const Packing packing = packing_of(kv_format);
  for (int byte = 0; byte < packing.plane_bytes; ++byte) scales[byte] = 0;
  for (int group = 0; group < packing.scaled_values() / packing.group; ++group) {
    const int first = group * packing.group;
    uint32_t largest_bits = 0;
    for (int i = first; i < first + packing.group; ++i)
      largest_bits = greater(largest_bits, finite_magnitude_bits(values[i]));
    const float scale = choose_packed_scale(kv_format, kind, float_of(largest_bits));
    for (int i = first; i < first + packing.group; ++i)
      row[i] = Fp8::encode(packed_quotient(kv_format, values[i], scale));
    set_packed_scale(kv_format, scales, group, scale);
  }
  for (int block = 0; block < packing.tail / kBlock; ++block) {
    encode_block(MLA_KV_BF16, values + packing.scaled_values() + ptrdiff_t{block} * kBlock, 1, block,
                 row + packing.tail_offset(), nullptr);
  }
}

}  // namespace mla
