// The instances of the attention kernel. Narrower heads run on the next wider one, and read no more bytes.
#pragma once

#include "base/portable.hpp"

namespace mla::hip {

// What the cache holds, and what the MFMAs multiply. fp8 is the card's kind.
enum class Number : uint8_t { kBf16, kFp16, kFp8, kMxfp4 };

inline constexpr int kTileRows = 16;

struct Variant {
  bool gqa;
  Number stored;
  Number multiplied;
  int qk_dim;
  int v_dim;

  constexpr int bytes(int columns) const {
    return stored == Number::kMxfp4 ? columns / 2 : stored == Number::kFp8 ? columns : 2 * columns;
  }
  constexpr int token_bytes() const { return bytes(qk_dim) + (gqa ? bytes(v_dim) : 0); }

  // As many as nine 16-byte loads for each thread hold.
  constexpr int tile_tokens() const { return token_bytes() <= 576 ? 64 : token_bytes() <= 1152 ? 32 : 16; }

  // In LDS, with mxfp4's scales as floats. An odd number of 16-byte chunks spreads a column over the banks.
  constexpr int row_bytes() const {
    return (ceil_div(token_bytes() + (stored == Number::kMxfp4 ? qk_dim / 8 : 0), 16) | 1) * 16;
  }
  constexpr int lds_bytes() const { return tile_tokens() * row_bytes() + 64 * kTileRows * 4; }
};

#define MLA_HIP_LATENT_VARIANTS(X)                    \
  X(attend_mla_bf16, false, kBf16, kBf16, 576, 512)   \
  X(attend_mla_fp16, false, kFp16, kFp16, 576, 512)   \
  X(attend_mla_fp8, false, kFp8, kBf16, 576, 512)     \
  X(attend_mla_fp8_q16, false, kFp8, kFp16, 576, 512) \
  X(attend_mla_fp8_fast, false, kFp8, kFp8, 576, 512) \
  X(attend_mla_mxfp4, false, kMxfp4, kBf16, 576, 512)

#define MLA_HIP_GROUPED_VARIANTS_OF(X, dim)               \
  X(attend_gqa##dim##_bf16, true, kBf16, kBf16, dim, dim) \
  X(attend_gqa##dim##_fp16, true, kFp16, kFp16, dim, dim) \
  X(attend_gqa##dim##_fp8, true, kFp8, kBf16, dim, dim)   \
  X(attend_gqa##dim##_fp8_q16, true, kFp8, kFp16, dim, dim)

#define MLA_HIP_GROUPED_VARIANTS(X) \
  MLA_HIP_GROUPED_VARIANTS_OF(X, 128) MLA_HIP_GROUPED_VARIANTS_OF(X, 256) MLA_HIP_GROUPED_VARIANTS_OF(X, 512)

#define MLA_HIP_VARIANT(gqa, stored, multiplied, qk_dim, v_dim) \
  Variant { gqa, Number::stored, Number::multiplied, qk_dim, v_dim }

}  // namespace mla::hip
