// How each format of K and V becomes fragments. A block is what one ldmatrix reads: 32 bytes of 16 tokens.
//
//   Keys     kBits, and decode(): a block as kSteps fragments of 16 columns
//            read_query(), or read_codes() in fp8, and arrange_query(): a lane's part of 32 columns of Q, in
//            the order of those fragments
//   Values   kBits, and decode(): a transposed block as kSteps fragments of 16 output columns
//            kRun: a lane's two of those 16 start at kRun x (lane / 4), and are adjacent (2) or eight apart
//            (1)
#pragma once

#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/common/results.cuh"

namespace mla::gqa {

using Block = uint32_t[4];

struct HalfRows {
  static constexpr int kBits = 16;
  static constexpr int kSteps = 1;
  static constexpr int kRun = 1;
  static constexpr float kDecodedScale = 1;

  __device__ static void decode(const Block& words, ptx::Fragment (&fragments)[1]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) fragments[0][i] = words[i];
  }

  __device__ static uint4 read_query(const uint16_t* columns, int part) {
    return reinterpret_cast<const uint4*>(columns)[part];
  }

  __device__ static uint2 read_codes(const uint8_t* columns, int part) {
    return reinterpret_cast<const uint2*>(columns)[part];
  }

  // Wide reads and a transposition cost less than the narrow reads that would need none.
  __device__ static void arrange_query(uint32_t (&words)[4]) {
    fused::exchange_words(words, 1, 1);
    fused::exchange_words(words, 2, 2);
  }
};

template <typename Widening>
struct Fp8Keys {
  static constexpr int kBits = 8;
  static constexpr int kSteps = 2;
  static constexpr float kDecodedScale = Widening::kDecodedScale;

  __device__ static void decode(const Block& words, ptx::Fragment (&fragments)[2]) {
    typename fused::Fp8Cache<Widening>::KeyBlock{{words[0], words[1], words[2], words[3]}}.decode(fragments);
  }

  __device__ static uint4 read_query(const uint16_t* columns, int part) {
    const auto* fours = reinterpret_cast<const uint2*>(columns) + part;
    return {fours[0].x, fours[0].y, fours[4].x, fours[4].y};
  }

  __device__ static uint2 read_codes(const uint8_t* columns, int part) {
    const auto* fours = reinterpret_cast<const uint32_t*>(columns) + part;
    return {fours[0], fours[4]};
  }

  __device__ static void arrange_query(uint32_t (&/*words*/)[4]) {}
};

template <typename Widening>
struct Fp8Values {
  static constexpr int kRun = 2;
  static constexpr int kBits = 8;
  static constexpr int kSteps = 2;
  static constexpr float kDecodedScale = Widening::kDecodedScale;

  __device__ static void decode(const Block& words, ptx::Fragment (&fragments)[2]) {
    typename fused::Fp8Cache<Widening>::ValueBlock{{words[0], words[1], words[2], words[3]}}.decode(
        fragments);
  }
};

struct Int4Keys {
  static constexpr int kBits = 4;
  static constexpr int kSteps = 4;
  static constexpr float kDecodedScale = 1;

  // Nibble `index` of both halves of a word. With its sign bit flipped it is the value plus 8, and in the
  // mantissa of 1024 it needs no conversion.
  __device__ static uint32_t decode_pair(uint32_t word, int index) {
    constexpr uint32_t kOne = 0x3C003C00;
    constexpr uint32_t kSixteenth = 0x2C002C00;
    constexpr uint32_t kMinus1032 = 0xE408E408;
    constexpr uint32_t kMinus72 = 0xD480D480;
    const uint32_t bytes = word >> (index / 2 * 8);
    return index % 2 == 0
               ? ptx::multiply_add_fp16_pairs((bytes & 0x000F000F) ^ 0x64086408, kOne, kMinus1032)
               : ptx::multiply_add_fp16_pairs((bytes & 0x00F000F0) ^ 0x64806480, kSixteenth, kMinus72);
  }

  __device__ static void decode(const Block& words, ptx::Fragment (&fragments)[4]) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int word = i / 4;
      const int nibble = i % 4;
      fragments[word / 2 * 2 + nibble / 2][nibble % 2 * 2 + word % 2] = decode_pair(words[word], nibble);
    }
  }

  __device__ static uint4 read_query(const uint16_t* columns, int part) {
    return HalfRows::read_query(columns, part);
  }

  __device__ static uint2 read_codes(const uint8_t* columns, int part) {
    return HalfRows::read_codes(columns, part);
  }

  // A decoded pair is columns j and j + 4 of a lane's eight.
  __device__ static void arrange_query(uint32_t (&words)[4]) {
    const uint4 was{words[0], words[1], words[2], words[3]};
    words[0] = __byte_perm(was.x, was.z, 0x5410);
    words[1] = __byte_perm(was.x, was.z, 0x7632);
    words[2] = __byte_perm(was.y, was.w, 0x5410);
    words[3] = __byte_perm(was.y, was.w, 0x7632);
  }
};

template <mla_kv_format Format, typename KeyRows, typename ValueRows>
struct Cache {
  using Keys = KeyRows;
  using Values = ValueRows;
  static constexpr mla_kv_format kFormat = Format;
  static constexpr bool kTokenScales = Format == MLA_KV_INT4_FP8;
  static constexpr bool kComputesInBf16 = Format == MLA_KV_BF16;
  static constexpr ptx::Element kType = kComputesInBf16 ? ptx::Element::kBf16 : ptx::Element::kFp16;
};

using Bf16Cache = Cache<MLA_KV_BF16, HalfRows, HalfRows>;
using Fp16Cache = Cache<MLA_KV_FP16, HalfRows, HalfRows>;
template <typename Widening>
using Fp8Cache = Cache<MLA_KV_FP8, Fp8Keys<Widening>, Fp8Values<Widening>>;
template <typename Widening>
using Int4Fp8Cache = Cache<MLA_KV_INT4_FP8, Int4Keys, Fp8Values<Widening>>;

__device__ __forceinline__ float tensor_scale_of(int kv_format, const mla_pages& scale, int index = 0) {
  return kv_format == MLA_KV_FP8 ? static_cast<const float*>(scale.data)[index] : 1;
}

}  // namespace mla::gqa
