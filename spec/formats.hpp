// The table of cache formats. kernels/formats has a codec for each. It also compiles for a GPU.
#pragma once

#include "base/portable.hpp"
#include "mla/types.h"

namespace mla {

// Rows are encoded and decoded in blocks of this many values.
inline constexpr int kBlock = 32;

enum class Scaling : uint8_t { kNone, kPerTensor, kPerBlock, kPerToken };

struct Format {
  const char* name;
  int key_bits;
  Scaling scaling;
  float largest;  // what the scale of a tensor, or of a token's K, maps its amax to
  mla_dtype default_q_dtype;
  uint8_t nan_byte;           // fills a row, or failing that its scales, with NaN
  mla_kv_format value_codec;  // of GQA's V
  const char* file_type;      // of its codes in a case file
  const char* synonyms;

  MLA_PORTABLE int64_t row_bytes(int64_t dim) const { return dim * key_bits / 8; }
  MLA_PORTABLE int64_t row_scale_bytes(int64_t dim) const {
    return scaling == Scaling::kPerBlock ? dim / kBlock : 0;
  }
};

inline constexpr int kFormatCount = 6;

// A switch and no array, which a GPU would have to keep in memory.
MLA_PORTABLE constexpr Format format_of(int kv_format) {
  // clang-format off
  switch (kv_format) {
    default:              return {"bf16",     16, Scaling::kNone,      0,   MLA_DTYPE_BF16, 0xFF, MLA_KV_BF16,     "BF16",    "bfloat16"};
    case MLA_KV_FP16:     return {"fp16",     16, Scaling::kNone,      0,   MLA_DTYPE_FP16, 0xFF, MLA_KV_FP16,     "F16",     "float16 half f16"};
    case MLA_KV_FP8:      return {"fp8",      8,  Scaling::kPerTensor, 448, MLA_DTYPE_BF16, 0xFF, MLA_KV_FP8,      "F8_E4M3", "e4m3 fp8_e4m3 fp8_e4m3fn float8_e4m3fn"};
    case MLA_KV_FP8_FNUZ: return {"fp8_fnuz", 8,  Scaling::kPerTensor, 240, MLA_DTYPE_BF16, 0x80, MLA_KV_FP8_FNUZ, "U8",      "e4m3fnuz fp8_e4m3fnuz float8_e4m3fnuz"};
    case MLA_KV_MXFP4:    return {"mxfp4",    4,  Scaling::kPerBlock,  0,   MLA_DTYPE_BF16, 0xFF, MLA_KV_MXFP4,    "U8",      ""};
    case MLA_KV_INT4_FP8: return {"int4_fp8", 4,  Scaling::kPerToken,  7,   MLA_DTYPE_FP16, 0xFF, MLA_KV_FP8,      "U8",      ""};
  }
  // clang-format on
}

// A row is what one token and KV head hold of K or of V.
enum class Side : uint8_t { kKey, kValue };

struct RowFormat {
  int codec;  // the mla_kv_format to give to encode_block and decode_value
  Scaling scaling;
  int dim;  // 0 for MLA's V, which is not stored apart

  MLA_PORTABLE int blocks() const { return dim / kBlock; }
  MLA_PORTABLE int64_t bytes() const { return format_of(codec).row_bytes(dim); }
  MLA_PORTABLE int64_t scale_bytes() const {
    if (scaling == Scaling::kPerToken) return sizeof(float);
    return format_of(codec).row_scale_bytes(dim);
  }
};

MLA_PORTABLE RowFormat row_format(int kv_format, Side side, int dim) {
  const Format format = format_of(kv_format);
  return {side == Side::kValue ? static_cast<int>(format.value_codec) : kv_format, format.scaling, dim};
}

MLA_PORTABLE RowFormat row_format(const mla_geometry& geometry, Side side) {
  if (side == Side::kKey) return row_format(geometry.kv_format, side, geometry.qk_dim);
  if (geometry.op == MLA_OP_MLA) return {geometry.kv_format, Scaling::kNone, 0};
  return row_format(geometry.kv_format, side, geometry.v_dim);
}

// What one token takes of a layer's cache: K and V of every KV head, with their scales.
MLA_PORTABLE int64_t token_bytes(const mla_geometry& geometry) {
  const RowFormat key = row_format(geometry, Side::kKey);
  const RowFormat value = row_format(geometry, Side::kValue);
  return geometry.kv_heads * (key.bytes() + key.scale_bytes() + value.bytes() + value.scale_bytes());
}

}  // namespace mla
