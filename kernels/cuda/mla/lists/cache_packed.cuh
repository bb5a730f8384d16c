// DeepSeek's packed rows: groups of e4m3 values with a scale each, and a tail in bf16. cache_half.cuh
// describes the interface.
//
// A rounded key would move large scores, so keys are multiplied as they are, and a group's scale is applied
// to the sums. A value is multiplied by its scale, which the score warps send along with the weights.
#pragma once

#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/mla/block_pipeline.cuh"
#include "kernels/cuda/mla/cache_half.cuh"
#include "kernels/cuda/mla/lists/tile.cuh"

namespace mla::fused::latent {

// A message's scales for the values, [group][token]. The four that a lane needs of 16 tokens lie together.
template <int Tokens>
struct ValueScaleTable {
  __device__ static uint32_t place_of_own_token(uint32_t table, int group, int first_token, int half) {
    const int token = threadIdx.x % 32 / 4;
    return table + 2 * (group * Tokens + first_token + token / 2 * 4 + half * 2 + token % 2);
  }

  __device__ static uint32_t place_of_own_four(uint32_t table, int group) {
    return table + 2 * (group * Tokens + threadIdx.x % 4 * 4);
  }
};

template <typename Widening, mla_kv_format Format>
struct PackedCache : Fp8Cache<Widening> {
  static constexpr mla_kv_format kFormat = Format;
  static constexpr int kScaledColumns = packing_of(Format).scaled_values();
  static constexpr int kGroupBlocks = packing_of(Format).group / kBlock;
  static constexpr int kScalesOffset =
      Format == MLA_KV_FP8_DSV32 ? kScaledColumns : packing_of(Format).row_bytes;

  // Of a lane's first token. The second is eight rows on.
  template <typename Tile>
  __device__ static uint32_t own_scales(uint32_t tile, int first_token) {
    return tile + Tile::chunk_offset(first_token + threadIdx.x % 32 / 4, 0) + kScalesOffset;
  }

  // The sums of a lane's two tokens are kept in units of the present group's scale.
  template <typename Tile>
  class Units {
   public:
    __device__ Units(uint32_t tile, int first_token, int group)
        : address_(own_scales<Tile>(tile, first_token)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) units_[half] = unit_of(group, half);
    }

    // Returns the factors for the sums so far.
    __device__ float2 enter(int group) {
      const float2 old{units_[0], units_[1]};
#pragma unroll
      for (int half = 0; half < 2; ++half) units_[half] = unit_of(group, half);
      return {__fdividef(old.x, units_[0]), __fdividef(old.y, units_[1])};
    }

    __device__ float2 leave() const {
      return {units_[0] * Widening::kDecodedScale, units_[1] * Widening::kDecodedScale};
    }

   private:
    // One that is too small to count beside an earlier one is raised, so that the sums stay finite.
    __device__ float unit_of(int group, int half) {
      const uint32_t scales = address_ + half * 8 * Tile::kStride;
      const float scale = Format == MLA_KV_FP8_DSV32
                              ? ptx::shared_at<float>(scales + 4 * group)
                              : float_of(uint32_t{ptx::shared_at<uint8_t>(scales + group)} << 23);
      const float unit = fabsf(scale) < least_[half] ? least_[half] : scale;
      least_[half] = fmaxf(least_[half], fabsf(scale) * 0x1p-64F);
      return unit;
    }

    uint32_t address_;
    float units_[2];
    float least_[2] = {FLT_MIN, FLT_MIN};
  };

  // Adds the scores of these blocks, which begin a group. `multiply(type, step, fragment)` issues one
  // product.
  template <typename Engine, typename Tile, int FirstBlock, int Blocks, int Batch, int Groups,
            typename Multiply>
  __device__ static void multiply_keys(float (&scores)[Groups][4], uint32_t tile, int first_token,
                                       Multiply&& multiply) {
    constexpr int kScaledBlocks = lesser(Blocks, kScaledColumns / kBlock - FirstBlock);
    const auto products = [&](auto type, int first) {
      return [&multiply, type, first](int block, const ptx::Fragment(&fragments)[2]) {
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply(type, 2 * (first + block) + i, fragments[i]);
      };
    };
    const auto rescale = [&](float2 factors) {
      Engine::template wait<0>();
      ptx::pin(scores);
#pragma unroll
      for (int i = 0; i < 4 * Groups; ++i) scores[i / 4][i % 4] *= i % 4 < 2 ? factors.x : factors.y;
      ptx::pin(scores);
    };
    const typename PackedCache::template Keys<Tile> keys(tile, first_token);
    Units<Tile> units(tile, first_token, FirstBlock / kGroupBlocks);
    multiply_blocks<Engine, kScaledBlocks, Batch, 2, true>(
        [&](int block) { return keys.read(FirstBlock + block); },
        products(ptx::ElementOf<ptx::Element::kFp16>{}, FirstBlock),
        [&](int block) {
          if (block > 0 && block % kGroupBlocks == 0)
            rescale(units.enter((FirstBlock + block) / kGroupBlocks));
        });
    rescale(units.leave());
    if constexpr (Blocks > kScaledBlocks) {
      const uint32_t tail = keys.address + packing_of(Format).tail_offset();
      multiply_blocks<Engine, kPackedTail / kBlock, 2, 2, true>(
          [&](int block) { return HalfCache<MLA_KV_BF16>::read_block<Tile, false>(tail, 0, block); },
          products(ptx::ElementOf<ptx::Element::kBf16>{}, kScaledColumns / kBlock));
    }
  }
};

// Values are fp16, since bf16 would round their scales too coarsely. To fit its range, each token's are
// divided by a power of two, by which its weight is raised.
template <typename Widening>
struct Dsv32Cache : PackedCache<Widening, MLA_KV_FP8_DSV32> {
  static constexpr int kScaleGroups = 4;
  static constexpr bool kShiftsWeights = true;

  // For a score warp. A lane has one group of its two tokens.
  template <typename Tile>
  struct ValueScales {
    int exponents[2];
    uint32_t factors;

    __device__ void read(uint32_t tile, int first_token) {
      float own[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t address =
            Dsv32Cache::template own_scales<Tile>(tile, first_token) + half * 8 * Tile::kStride;
        const float4 all = ptx::shared_at<float4>(address);
        const float largest = fmaxf(fmaxf(fabsf(all.x), fabsf(all.y)), fmaxf(fabsf(all.z), fabsf(all.w)));
        // The largest code times 2^7 is still an fp16. The limits keep a total of weights within fp32.
        exponents[half] = min(max(static_cast<int>(bits_of(largest) >> 23) - 127 - 6, -64), 64);
        own[half] = ptx::shared_at<float>(address + threadIdx.x % 4 * 4) * power_of_two(-exponents[half]);
      }
      factors = ptx::pack_pair(false, own[0], own[1]);
    }

    __device__ void send(uint32_t table, int first_token) const {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::shared_at<uint16_t>(ValueScaleTable<Tile::kTokens>::place_of_own_token(
            table, threadIdx.x % 4, first_token, half)) = factors >> 16 * half;
      }
    }
  };

  struct ValueBlock {
    typename Fp8Cache<Widening>::ValueBlock codes;
    uint2 scales;

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
      constexpr uint32_t kMinusZeros = 0x80008000;
      codes.decode(fragments);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        uint32_t& pair = fragments[i / 4][i % 4];
        pair = ptx::multiply_add_fp16_pairs(pair, i % 4 < 2 ? scales.x : scales.y, kMinusZeros);
      }
    }
  };

  template <typename Tile>
  struct Values {
    typename Fp8Cache<Widening>::template Values<Tile> codes;
    uint32_t scales;

    __device__ Values(uint32_t tile, int panel, uint32_t table)
        : codes(tile, panel), scales(ValueScaleTable<Tile::kTokens>::place_of_own_four(table, panel / 2)) {}

    __device__ ValueBlock read(int first_token, int block) const {
      return {codes.read(first_token, block), ptx::shared_at<uint2>(scales + 2 * first_token)};
    }
  };
};

// The tail is part of V, so values are bf16, which holds a code times a power of two exactly. A code is moved
// to a bf16's lowest exponent bits, which gives it times 2^-120, and its scale makes up for 2^80 of that.
template <typename Widening>
struct Dsv4Cache : PackedCache<Widening, MLA_KV_FP8_DSV4> {
  static constexpr ptx::Element kValueType = ptx::Element::kBf16;
  static constexpr float kDecodedScale = 0x1p40F;
  static constexpr int kScaleGroups = 8;
  static constexpr int kTailPanel = 7;
  static constexpr bool kShiftsWeights = false;

  // A lane has two groups of its two tokens.
  template <typename Tile>
  struct ValueScales {
    uint32_t bytes;

    __device__ void read(uint32_t tile, int first_token) {
      const uint32_t address = Dsv4Cache::template own_scales<Tile>(tile, first_token) + threadIdx.x % 4 * 2;
      bytes = ptx::shared_at<uint16_t>(address) | ptx::shared_at<uint16_t>(address + 8 * Tile::kStride) << 16;
    }

    __device__ void send(uint32_t table, int first_token) const {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int group = threadIdx.x % 4 * 2 + i % 2;
        const uint32_t exponent = group == kTailPanel ? 127 - 40 : min((bytes >> 8 * i & 0xFF) + 80, 255U);
        ptx::shared_at<uint16_t>(ValueScaleTable<Tile::kTokens>::place_of_own_token(table, group, first_token,
                                                                                    i / 2)) = exponent << 7;
      }
    }
  };

  // The warps of a warpgroup must run the same code, so the tail's decoding differs only in its constants.
  struct ValueBlock {
    uint32_t words[4];
    uint32_t later_words[4];  // of the tail: eight columns further
    uint2 scales;
    bool is_tail;

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
      const uint32_t selectors[2] = {is_tail ? 0x3210U : 0xA280U, is_tail ? 0x7654U : 0xB391U};
      const uint32_t shift = is_tail ? 1 : 16;
      const uint32_t mask = is_tail ? ~0U : 0x87F087F0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int word = i / 2;
        const uint32_t pair =
            ptx::permute_bytes(words[word], later_words[word], selectors[i % 2]) * shift & mask;
        fragments[word % 2][word / 2 * 2 + i % 2] =
            ptx::multiply_bf16_pairs(pair, word < 2 ? scales.x : scales.y);
      }
    }
  };

  template <typename Tile>
  struct Values {
    bool is_tail;
    uint32_t address;
    uint32_t scales;

    __device__ Values(uint32_t tile, int panel, uint32_t table)
        : is_tail(panel == kTailPanel),
          address(tile + Tile::value_lane_offset(panel) + (is_tail ? threadIdx.x / 8 % 2 * 16 : 0)),
          scales(ValueScaleTable<Tile::kTokens>::place_of_own_four(table, panel)) {}

    __device__ ValueBlock read(int first_token, int block) const {
      ValueBlock raw{.scales = ptx::shared_at<uint2>(scales + 2 * first_token), .is_tail = is_tail};
      const uint32_t chunks = Tile::advance(address, first_token, block * (is_tail ? 4 : 2));
      ptx::load_matrices<true>(chunks, raw.words);
      ptx::load_transposed_if(is_tail, chunks + 16, raw.later_words);
      return raw;
    }
  };
};

}  // namespace mla::fused::latent
