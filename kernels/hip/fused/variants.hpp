// The instances of the attention kernel. Narrower heads run on the next wider one, and read no more bytes.
// The first that fits is chosen. Rarer dims have instances only for the usual types.
#pragma once

#include "kernels/hip/device/vectors.hpp"

namespace mla::hip {

// What a tile holds, and what the MFMAs multiply. fp8 is the card's kind.
enum class Number : uint8_t { kBf16, kFp16, kFp8, kMxfp4 };

// What the caches of a sparse layer hold. Their rows are widened to 16 bits on their way into a tile. Here
// fp8 is either kind. With kBlocks the lists name blocks of a dense cache, whose rows stay as they are
// stored.
enum class Listed : uint8_t { kNothing, kBlocks, kHalves, kFp8, kDsv32, kDsv4 };

inline constexpr int kTileRows = 16;       // the query rows of one MFMA
inline constexpr int kLeastRingDim = 512;  // of K, so that most of a ring's loads need no bound

struct Variant {
  bool gqa;
  Number stored;
  Number multiplied;
  int qk_dim;
  int v_dim;
  Listed listed = Listed::kNothing;
  int rows = kTileRows;  // of Q, that share one read of the cache
  int stages = 1;        // tiles in LDS. One is filled through registers, and a ring of more by direct loads

  constexpr bool operator==(const Variant&) const = default;

  constexpr bool has_ring() const { return stages > 1; }

  // A team of four waves, or of one, serves 16 rows.
  constexpr int team_waves() const { return rows < 64 ? kWaves : 1; }
  constexpr int waves() const { return rows / kTileRows * team_waves(); }
  constexpr int threads() const { return waves() * kLanes; }

  // mxfp4 has a scale for each token, which a transposed fragment would need for each of its values.
  constexpr bool transposes() const { return has_ring() && stored != Number::kMxfp4; }

  constexpr bool has_lists() const { return listed != Listed::kNothing; }
  constexpr bool reads_blocks() const { return listed == Listed::kBlocks; }
  constexpr bool is_sparse() const { return has_lists() && !reads_blocks(); }

  // A listed row's scales that need not be powers of two. Rounding its values times those to 16 bits would
  // spoil the scores, so they multiply sums and weights instead.
  constexpr int row_scales() const { return listed == Listed::kDsv32 ? 4 : listed == Listed::kFp8 ? 1 : 0; }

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

  // In a ring, one load copies this much of each of a wave's tokens.
  constexpr int run_bytes() const { return 16 * kThreads / tile_tokens(); }
  constexpr int run_loads() const { return ceil_div(token_bytes(), run_bytes()); }
  constexpr int scale_loads() const { return stored == Number::kMxfp4 ? run_loads() : 0; }

  constexpr int tile_bytes() const {
    if (has_ring()) return kThreads * (16 * run_loads() + 4 * scale_loads() + 4) + run_bytes();
    return tile_tokens() * (row_bytes() + (has_lists() ? 4 + 4 * row_scales() : 0));
  }
  constexpr int lds_bytes() const { return stages * tile_bytes() + (team_waves() > 1 ? 16 * threads() : 0); }
};

#define MLA_HIP_LATENT_VARIANTS(X)                     \
  X(attend_mla320_bf16, false, kBf16, kBf16, 320, 256) \
  X(attend_mla320_fp8, false, kFp8, kBf16, 320, 256)   \
  X(attend_mla_bf16, false, kBf16, kBf16, 576, 512)    \
  X(attend_mla_fp16, false, kFp16, kFp16, 576, 512)    \
  X(attend_mla_fp8, false, kFp8, kBf16, 576, 512)      \
  X(attend_mla_fp8_q16, false, kFp8, kFp16, 576, 512)  \
  X(attend_mla_fp8_fast, false, kFp8, kFp8, 576, 512)  \
  X(attend_mla_mxfp4, false, kMxfp4, kBf16, 576, 512)

// For gfx950, by rows and stages. A CU holds two workgroups of two stages, or one of four.
#define MLA_HIP_RING_VARIANTS_OF(X, type, stored, multiplied)                             \
  X(attend_ring16x2_##type, false, stored, multiplied, 576, 512, Listed::kNothing, 16, 2) \
  X(attend_ring16x4_##type, false, stored, multiplied, 576, 512, Listed::kNothing, 16, 4) \
  X(attend_ring32x4_##type, false, stored, multiplied, 576, 512, Listed::kNothing, 32, 4) \
  X(attend_ring64x2_##type, false, stored, multiplied, 576, 512, Listed::kNothing, 64, 2) \
  X(attend_ring128x4_##type, false, stored, multiplied, 576, 512, Listed::kNothing, 128, 4)

#define MLA_HIP_RING_VARIANTS(X)                    \
  MLA_HIP_RING_VARIANTS_OF(X, bf16, kBf16, kBf16)   \
  MLA_HIP_RING_VARIANTS_OF(X, fp8, kFp8, kBf16)     \
  MLA_HIP_RING_VARIANTS_OF(X, fp8_fast, kFp8, kFp8) \
  MLA_HIP_RING_VARIANTS_OF(X, mxfp4, kMxfp4, kBf16)

#define MLA_HIP_GROUPED_VARIANTS_OF(X, dim)               \
  X(attend_gqa##dim##_bf16, true, kBf16, kBf16, dim, dim) \
  X(attend_gqa##dim##_fp16, true, kFp16, kFp16, dim, dim) \
  X(attend_gqa##dim##_fp8, true, kFp8, kBf16, dim, dim)   \
  X(attend_gqa##dim##_fp8_q16, true, kFp8, kFp16, dim, dim)

#define MLA_HIP_GROUPED_VARIANTS(X)                   \
  MLA_HIP_GROUPED_VARIANTS_OF(X, 128)                 \
  X(attend_gqa192_bf16, true, kBf16, kBf16, 192, 128) \
  X(attend_gqa192_fp8, true, kFp8, kBf16, 192, 128)   \
  MLA_HIP_GROUPED_VARIANTS_OF(X, 256) MLA_HIP_GROUPED_VARIANTS_OF(X, 512)

#define MLA_HIP_BLOCK_VARIANTS(X)                                      \
  X(attend_blocks_bf16, true, kBf16, kBf16, 128, 128, Listed::kBlocks) \
  X(attend_blocks_fp16, true, kFp16, kFp16, 128, 128, Listed::kBlocks) \
  X(attend_blocks_fp8, true, kFp8, kBf16, 128, 128, Listed::kBlocks)   \
  X(attend_blocks_fp8_q16, true, kFp8, kFp16, 128, 128, Listed::kBlocks)

#define MLA_HIP_SPARSE_VARIANTS(X)                                      \
  X(attend_sparse_bf16, false, kBf16, kBf16, 576, 512, Listed::kHalves) \
  X(attend_sparse_fp16, false, kFp16, kFp16, 576, 512, Listed::kHalves) \
  X(attend_sparse_fp8, false, kBf16, kBf16, 576, 512, Listed::kFp8)     \
  X(attend_sparse_fp8_q16, false, kFp16, kFp16, 576, 512, Listed::kFp8) \
  X(attend_sparse_dsv32, false, kBf16, kBf16, 576, 512, Listed::kDsv32) \
  X(attend_sparse_dsv4, false, kBf16, kBf16, 512, 512, Listed::kDsv4)

#define MLA_HIP_VARIANT(gqa, stored, multiplied, ...) \
  Variant { gqa, Number::stored, Number::multiplied, __VA_ARGS__ }

}  // namespace mla::hip
