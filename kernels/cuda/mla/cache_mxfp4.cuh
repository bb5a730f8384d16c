// mxfp4 caches, decoded in registers to bf16, whose exponent covers every block scale. cache_half.cuh
// describes the interface.
//
// The load warps take each token's largest scale out of its block scales (tile.cuh). What is left of a scale
// then has room for the factor 2^126 that decoding needs, which saves a multiplication for every pair.
#pragma once

#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/mla/tile.cuh"

namespace mla::fused::latent {

struct Mxfp4Cache {
  static constexpr mla_kv_format kFormat = MLA_KV_MXFP4;
  static constexpr int kBits = 4;
  static constexpr ptx::Element kKeyType = ptx::Element::kBf16;
  static constexpr ptx::Element kValueType = ptx::Element::kBf16;
  static constexpr float kDecodedScale = 1;
  static constexpr int kValueRun = 4;

  // Nibble `index` of both halves of a word. Its sign goes to a bf16's sign, and the rest to the bf16's
  // lowest exponent bits and highest mantissa bit, which gives the value times 2^-126. The two nibbles of a
  // byte share the step that moves sign and magnitude apart, and all four share the rotation.
  __device__ static uint32_t decode_pair(uint32_t word, int index, uint32_t scales) {
    const uint32_t rotated = __funnelshift_r(word, word, 6);
    const uint32_t apart = index < 2 ? __byte_perm(ptx::select_bits(0x00880088, word, rotated), 0, 0x2103)
                                     : ptx::select_bits(0x88008800, word, rotated);
    return ptx::multiply_bf16_pairs((index % 2 == 0 ? apart << 4 : apart) & 0x81C081C0, scales);
  }

  // A decoded pair of K is columns j and j + 4 of a thread's eight.
  __device__ static void store_query(uint32_t row, int stride, int chunk, uint4 columns) {
    const uint32_t address = row + chunk / 4 * 4 * stride + chunk % 4 * 4;
    ptx::shared_at<uint32_t>(address) = __byte_perm(columns.x, columns.z, 0x5410);
    ptx::shared_at<uint32_t>(address + stride) = __byte_perm(columns.x, columns.z, 0x7632);
    ptx::shared_at<uint32_t>(address + 2 * stride) = __byte_perm(columns.y, columns.w, 0x5410);
    ptx::shared_at<uint32_t>(address + 3 * stride) = __byte_perm(columns.y, columns.w, 0x7632);
  }

  struct KeyBlock {
    uint32_t words[2];  // tokens g and g + 8
    uint32_t scales[2];

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
#pragma unroll
      for (int i = 0; i < 8; ++i) fragments[i / 4][i % 4] = decode_pair(words[i % 2], i / 2, scales[i % 2]);
    }
  };

  struct ValueBlock {
    uint32_t words[2];  // tokens 2 c and 2 c + 1, and the same eight further
    uint32_t scales[2];

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        fragments[i % 4 / 2][i / 4 * 2 + i % 2] = decode_pair(words[i / 4], i % 4, scales[i / 4]);
      }
    }
  };

  // The kernel is bound by its instruction count, so both blocks of a panel are read at once. Scales come by
  // ldmatrix too, which hands a row to several lanes when its address is repeated.
  template <typename Tile>
  struct Keys {
    uint32_t address;
    uint32_t scales_address;
    int panel = -1;  // known at compile time, since the callers' loops are unrolled
    uint32_t words[4];
    uint32_t scales[2];

    __device__ Keys(uint32_t tile, int first_token)
        : address(tile + Tile::key_lane_offset(first_token)),
          scales_address(tile + Tile::block_scale_offset(first_token + (threadIdx.x & 8), threadIdx.x % 2)) {}

    __device__ KeyBlock read(int block) {
      if (panel != block / 2) {
        panel = block / 2;
        ptx::load_matrices<false>(address + panel * Tile::kPanelBytes, words);
        ptx::load_matrices<true>(scales_address + 2 * panel * Tile::kScaleRowBytes, scales);
      }
      const int half = block % 2;
      return {{words[2 * half], words[2 * half + 1]},
              {ptx::repeat_half(scales[0], half), ptx::repeat_half(scales[1], half)}};
    }
  };

  // A panel's first block must be read before its second.
  template <typename Tile>
  struct Values {
    uint32_t address;
    uint32_t scales_address;
    uint32_t words[4];
    uint32_t scales[4];

    __device__ Values(uint32_t tile, int panel)
        : address(tile + panel * Tile::kPanelBytes + Tile::key_lane_offset(0)),
          scales_address(tile + Tile::block_scale_offset(threadIdx.x & 8, 2 * panel + threadIdx.x / 16 % 2)) {
    }

    __device__ ValueBlock read(int first_token, int block) {
      if (block == 0) {
        ptx::load_matrices<true>(Tile::advance(address, first_token, 0), words);
        ptx::load_matrices<false>(scales_address + 2 * first_token, scales);
      }
      return {{words[2 * block], words[2 * block + 1]}, {scales[2 * block], scales[2 * block + 1]}};
    }
  };
};

}  // namespace mla::fused::latent
