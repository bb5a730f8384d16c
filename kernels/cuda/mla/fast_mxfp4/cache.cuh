// mxfp4 decoded to e5m2 by looking up bytes. That type holds every code times its block's scale exactly, for
// blocks down to 2^-26 of their token's largest.
#pragma once

#include "kernels/cuda/common/ptx/mma.cuh"
#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "mla/types.h"

namespace mla::fused::latent::fast_mxfp4 {

// A token's four lanes each decode one of every four blocks, and then half a block of the last 64 columns.
// A word from each makes a step of the score.
template <int VDim>
struct Cache {
  static constexpr mla_kv_format kFormat = MLA_KV_MXFP4;
  static constexpr int kBits = 4;
  static constexpr ptx::Element kKeyType = ptx::Element::kFp8;  // of Q

  // The exponent bits of a block's 1.0: in its token's largest block, and the least. Codes are from 0.5 to 6.
  static constexpr int kTopExponent = 28;
  static constexpr int kLeastExponent = 2;
  // With m a token's largest scale byte, its values are those decoded times this and 2^(m - 128).
  static constexpr float kDecodedScale = 2.0F / (1 << (kTopExponent - 15));

  __device__ static void store_query(uint32_t row, int stride, int chunk, uint2 columns) {
    const int words_log2 = chunk < VDim / 8 ? 2 : 1;  // that a lane has in a row
    const int step = chunk / 16 * 4 + (chunk & ((1 << words_log2) - 1));
    const uint32_t address = row + 2 * step * stride + (chunk >> words_log2 & 3) * 4;
    ptx::shared_at<uint32_t>(address) = columns.x;
    ptx::shared_at<uint32_t>(address + stride) = columns.y;
  }

  struct TwoSteps {
    uint2 words[2];  // of a thread's two tokens
    int exponents[2];

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
#pragma unroll
      for (int token = 0; token < 2; ++token) {
        // The eight magnitudes, negated.
        const uint2 table{exponents[token] * 0x04040400U + 0x82807C80U,
                          exponents[token] * 0x04040404U + 0x8A888684U};
#pragma unroll
        for (int step = 0; step < 2; ++step) {
          const uint32_t codes = step == 0 ? words[token].x : words[token].y;
          const uint32_t magnitudes = codes & 0x77777777;
          fragments[step][token] = look_up(table, magnitudes, codes);
          fragments[step][2 + token] = look_up(table, magnitudes >> 16, codes >> 16);
        }
      }
    }
  };

 private:
  // Four codes. As a selector, a positive one gives 0x40, and so takes the sign away. A negative one gives 0.
  __device__ static uint32_t look_up(uint2 table, uint32_t magnitudes, uint32_t codes) {
    // threadIdx.y is 0. ptxas would move a constant into a register before each use.
    const uint32_t half_signs = 0x40404040 | threadIdx.y;
    return ptx::permute_bytes(table.x, table.y, magnitudes) -
           2 * ptx::permute_bytes(half_signs, half_signs, codes);
  }
};

}  // namespace mla::fused::latent::fast_mxfp4
