// The table of cache formats. kernels/formats has a codec for each. It also compiles for a GPU.
#pragma once

#include "base/portable.hpp"
#include "mla/types.h"

namespace mla {

// Rows are encoded and decoded in blocks of this many values.
inline constexpr int kBlock = 32;

// With kPacked, the scales lie in the cache's own pages.
enum class Scaling : uint8_t { kNone, kPerTensor, kPerBlock, kPerToken, kPacked };

// A packed row has e4m3 values with a scale for each group. A latent then has kPackedTail values in bf16.
inline constexpr int kPackedTail = 64;

struct Packing {
  int dim;
  int group;
  int row_bytes;
  int plane_bytes;  // of a row's scales, if they follow the page's rows. Otherwise they follow its e4m3
  int tail = kPackedTail;

  MLA_PORTABLE constexpr int scaled_values() const { return dim - tail; }
  MLA_PORTABLE constexpr int tail_offset() const { return row_bytes - 2 * tail; }
};

MLA_PORTABLE constexpr Packing packing_of(int kv_format) {
  if (kv_format == MLA_KV_FP8_INDEXER) return {128, 128, 128, 4, 0};
  return kv_format == MLA_KV_FP8_DSV32 ? Packing{576, 128, 656, 0} : Packing{512, 64, 576, 8};
}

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

  // Of formats that are not packed. RowFormat knows all.
  MLA_PORTABLE int64_t row_bytes(int64_t dim) const { return dim * key_bits / 8; }
  MLA_PORTABLE int64_t row_scale_bytes(int64_t dim) const {
    return scaling == Scaling::kPerBlock ? dim / kBlock : 0;
  }
};

inline constexpr int kFormatCount = 9;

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
    case MLA_KV_FP8_DSV32: return {"fp8_dsv32", 8, Scaling::kPacked,   448, MLA_DTYPE_BF16, 0xFF, MLA_KV_FP8_DSV32, "U8",     ""};
    case MLA_KV_FP8_DSV4: return {"fp8_dsv4", 8,  Scaling::kPacked,    448, MLA_DTYPE_BF16, 0xFF, MLA_KV_FP8_DSV4, "U8",      ""};
    case MLA_KV_FP8_INDEXER: return {"fp8_indexer", 8, Scaling::kPacked, 448, MLA_DTYPE_FP8, 0xFF, MLA_KV_FP8_INDEXER, "U8",  ""};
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
  MLA_PORTABLE int64_t bytes() const {
    return scaling == Scaling::kPacked ? packing_of(codec).row_bytes : format_of(codec).row_bytes(dim);
  }
  // Beyond those.
  MLA_PORTABLE int64_t scale_bytes() const {
    if (scaling == Scaling::kPerToken) return sizeof(float);
    if (scaling == Scaling::kPacked) return packing_of(codec).plane_bytes;
    return format_of(codec).row_scale_bytes(dim);
  }
};

MLA_PORTABLE RowFormat row_format(int kv_format, Side side, int dim) {
  const Format format = format_of(kv_format);
  return {side == Side::kValue ? static_cast<int>(format.value_codec) : kv_format, format.scaling, dim};
}

MLA_PORTABLE RowFormat row_format(const mla_geometry& geometry, Side side) {
  if (side == Side::kKey) return row_format(geometry.kv_format, side, geometry.qk_dim);
  if (geometry.op != MLA_OP_GQA) return {geometry.kv_format, Scaling::kNone, 0};
  return row_format(geometry.kv_format, side, geometry.v_dim);
}

// What one token takes of a layer's cache: K and V of every KV head, with their scales.
MLA_PORTABLE int64_t token_bytes(const mla_geometry& geometry) {
  const RowFormat key = row_format(geometry, Side::kKey);
  const RowFormat value = row_format(geometry, Side::kValue);
  return geometry.kv_heads * (key.bytes() + key.scale_bytes() + value.bytes() + value.scale_bytes());
}

// What a page takes. Engines round a latent's, with its plane of scales, up to whole rows.
MLA_PORTABLE int64_t page_bytes(const mla_geometry& geometry, int64_t page_size) {
  const RowFormat key = row_format(geometry, Side::kKey);
  const int64_t unit = geometry.op == MLA_OP_INDEXER ? 16 : key.scaling == Scaling::kPacked ? key.bytes() : 1;
  return round_up(page_size * token_bytes(geometry), unit);
}

// The rows that a block table holds for this many tokens.
MLA_PORTABLE int stored_rows(const mla_geometry& geometry, int tokens) {
  return geometry.op == MLA_OP_INDEXER && geometry.compress > 0 ? tokens / geometry.compress : tokens;
}

// Of one value of Q.
MLA_PORTABLE int query_bytes(const mla_geometry& geometry) {
  return geometry.q_dtype == MLA_DTYPE_FP8 ? 1 : 2;
}

MLA_PORTABLE int output_dtype(const mla_geometry& geometry) {
  return geometry.q_dtype == MLA_DTYPE_FP16 ? MLA_DTYPE_FP16 : MLA_DTYPE_BF16;
}

}  // namespace mla
