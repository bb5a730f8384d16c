// A cache format tells the fused kernel how to turn a block (16 tokens x 32 columns of a tile) into
// tensor-core fragments: `Keys` with tokens as rows, and `Values` with columns as rows. Reading and decoding
// are apart, so that one block's read overlaps another's arithmetic. Decoding may permute columns:
// `store_query` applies the same permutation to Q, and kValueRun says how many adjacent output columns a
// thread ends up with.
//
// This file is the 16-bit formats, which need no decoding.
#pragma once

#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/mla/tile.cuh"

namespace mla::fused::latent {

struct HalfBlock {
  ptx::Fragment halves[2];

  __device__ void decode(ptx::Fragment (&fragments)[2]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) fragments[i / 4][i % 4] = halves[i / 4][i % 4];
  }
};

template <mla_kv_format Format>
struct HalfCache {
  static constexpr mla_kv_format kFormat = Format;
  static constexpr int kBits = 16;
  static constexpr ptx::Element kValueType =
      Format == MLA_KV_BF16 ? ptx::Element::kBf16 : ptx::Element::kFp16;
  static constexpr ptx::Element kKeyType = kValueType;
  static constexpr float kDecodedScale = 1;  // what a decoded value must be multiplied by
  static constexpr int kValueRun = 1;

  // Eight columns of a row of Q, already in kKeyType. Its chunks are `stride` bytes apart.
  __device__ static void store_query(uint32_t row, int stride, int chunk, uint4 columns) {
    ptx::shared_at<uint4>(row + chunk * stride) = columns;
  }

  template <typename Tile, bool Transposed>
  __device__ static HalfBlock read_block(uint32_t address, int tokens, int block) {
    HalfBlock raw;
    ptx::load_matrices<Transposed>(Tile::advance(address, tokens, 4 * block), raw.halves[0]);
    ptx::load_matrices<Transposed>(Tile::advance(address, tokens, 4 * block + 2), raw.halves[1]);
    return raw;
  }

  template <typename Tile>
  struct Keys {
    uint32_t address;
    __device__ Keys(uint32_t tile, int first_token) : address(tile + Tile::key_lane_offset(first_token)) {}
    __device__ HalfBlock read(int block) const { return read_block<Tile, false>(address, 0, block); }
  };

  template <typename Tile>
  struct Values {
    uint32_t address;
    __device__ Values(uint32_t tile, int panel) : address(tile + Tile::value_lane_offset(panel)) {}
    __device__ HalfBlock read(int first_token, int block) const {
      return read_block<Tile, true>(address, first_token, block);
    }
  };
};

}  // namespace mla::fused::latent
