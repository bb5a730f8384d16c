// The two products, for each kind of number. A fragment is a lane's 8 values of an MFMA operand.
//
//   key(row, column, step)       8 columns of a token, from column + 32 step
//   weights(low, high)           the weights of 8 tokens
//   add_values(rows, column, ..) sums[c] += the 8 tokens' values of column + c, times their weights
//
// V is needed with tokens along the fragment. Since any assignment of columns to lanes will do, a lane reads
// neighbouring columns of its 8 tokens whole, and transposes them in its own registers.
#pragma once

#include "kernels/hip/fused/tile.hpp"

namespace mla::hip::MLA_GFX {

// Of the V columns. The four waves' 16 lanes share them out.
template <Variant V>
inline constexpr int kLaneColumns = V.v_dim / (kWaves * 16);

template <Variant V>
struct HalfProducts {
  using Fragment = Words4;
  static constexpr bool kBf16 = V.multiplied == Number::kBf16;
  static constexpr float kPeakExponent = kBf16 ? 0 : 14;  // keeps small weights above fp16's underflow

  MLA_DEVICE static Floats4 multiply(Fragment a, Fragment b, Floats4 sums) {
    return kBf16 ? mfma_bf16_k32(a, b, sums) : mfma_fp16_k32(a, b, sums);
  }

  MLA_DEVICE static Fragment key(const uint8_t* row, int column, int step) {
    return decode<8>(row, column, step);
  }

  MLA_DEVICE static Fragment weights(Floats4 low, Floats4 high) {
    return floats_to_halves(kBf16 ? MLA_DTYPE_BF16 : MLA_DTYPE_FP16, low, high);
  }

  MLA_DEVICE static void add_values(const uint8_t* const* rows, int column, Fragment weight, Floats4* sums) {
    Words4 pairs[8];
    MLA_UNROLL
    for (int token = 0; token < 8; ++token) pairs[token] = decode<kLaneColumns<V>>(rows[token], column, 0);
    MLA_UNROLL
    for (int c = 0; c < kLaneColumns<V>; ++c) {
      const auto two_tokens = [&](int token) {
        return permute(pairs[token][c / 2], pairs[token + 1][c / 2], c % 2 == 0 ? kLowHalves : kHighHalves);
      };
      sums[c] =
          multiply(Fragment{two_tokens(0), two_tokens(2), two_tokens(4), two_tokens(6)}, weight, sums[c]);
    }
  }

 private:
  template <int Bytes>
  MLA_DEVICE static Words4 read(const uint8_t* address) {
    if constexpr (Bytes == 16) return load<Words4>(address);
    if constexpr (Bytes == 4) return Words4{load<uint32_t>(address)};
    if constexpr (Bytes == 2) return Words4{load<uint16_t>(address)};
    const auto words = load<Words2>(address);
    return Words4{words[0], words[1]};
  }

  template <bool High>
  MLA_DEVICE static uint32_t widen(uint32_t word) {
    return kBf16 ? fp8_to_bf16<High>(word) : fp8_to_fp16<High>(word);
  }

  // The first Columns / 2 words hold pairs of 16-bit values.
  template <int Columns>
  MLA_DEVICE static Words4 decode(const uint8_t* row, int column, int step) {
    const Words4 codes = read<V.bytes(Columns)>(row + V.bytes(column) + V.bytes(32 * step));
    if constexpr (V.stored == Number::kMxfp4) {
      return fp4x8_to_bf16(codes[0],
                           load<float>(row + Tile<V>::kScalesOffset + column / kBlock * 4 + 4 * step));
    } else if constexpr (V.stored == Number::kFp8) {
      return Words4{widen<false>(codes[0]), widen<true>(codes[0]), widen<false>(codes[1]),
                    widen<true>(codes[1])};
    } else {
      return codes;
    }
  }
};

// Precision `fast`: K goes to the MFMAs as it is. Weights and values stay in fp16, since in fp8 a token that
// scores 12 below the best would weigh nothing.
struct Fp8Products {
  using Fragment = Words2;

  MLA_DEVICE static Floats4 multiply(Fragment a, Fragment b, Floats4 sums) {
    return mfma_fp8_k32(a, b, sums);
  }
  MLA_DEVICE static Fragment key(const uint8_t* row, int column, int step) {
    return load<Words2>(row + column + 32 * step);
  }
};

template <Variant V>
using KeyProducts = std::conditional_t<V.multiplied == Number::kFp8, Fp8Products, HalfProducts<V>>;

}  // namespace mla::hip::MLA_GFX
