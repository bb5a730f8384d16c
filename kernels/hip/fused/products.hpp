// The operands of the two products, for each kind of number. A fragment is a lane's 8 values of one.
//
//   key(row, column, step)  8 columns of a token, from column + 32 step
//   weights(low, high)      the weights of 8 tokens
#pragma once

#include "kernels/hip/fused/tile.hpp"

namespace mla::hip::MLA_GFX {

template <Variant V>
struct HalfProducts {
  using Fragment = Words4;
  using Row = typename Tile<V>::Row;
  static constexpr bool kBf16 = V.multiplied == Number::kBf16;
  static constexpr float kPeakExponent = kBf16 ? 0 : 14;  // keeps small weights above fp16's underflow

  MLA_DEVICE static Floats4 multiply(Fragment a, Fragment b, Floats4 sums) {
    return kBf16 ? mfma_bf16_k32(a, b, sums) : mfma_fp16_k32(a, b, sums);
  }

  MLA_DEVICE static Fragment key(Row row, int column, int step) { return decode<8>(row, column, step); }

  MLA_DEVICE static Fragment weights(Floats4 low, Floats4 high) {
    return floats_to_halves(kBf16 ? MLA_DTYPE_BF16 : MLA_DTYPE_FP16, low, high);
  }

  // The first Columns / 2 words hold pairs of 16-bit values.
  template <int Columns>
  MLA_DEVICE static Words4 decode(Row row, int column, int step) {
    const Words4 codes = read<V.bytes(Columns)>(row.codes(V.bytes(column), V.bytes(32 * step)));
    if constexpr (V.stored == Number::kMxfp4) {
      return fp4x8_to_bf16(codes[0], row.scale(column / kBlock, step));
    } else if constexpr (V.stored == Number::kFp8) {
      return from_fp8(Words2{codes[0], codes[1]});
    } else {
      return codes;
    }
  }

  MLA_DEVICE static Fragment from_fp8(Words2 codes) {
    return Words4{widen<false>(codes[0]), widen<true>(codes[0]), widen<false>(codes[1]),
                  widen<true>(codes[1])};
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
};

// Precision `fast`: K goes to the MFMAs as it is. Weights and values stay in fp16, since in fp8 a token that
// scores 12 below the best would weigh nothing.
struct Fp8Products {
  using Fragment = Words2;

  MLA_DEVICE static Floats4 multiply(Fragment a, Fragment b, Floats4 sums) {
    return mfma_fp8_k32(a, b, sums);
  }
  template <typename Row>
  MLA_DEVICE static Fragment key(Row row, int column, int step) {
    return load<Words2>(row.codes(column, 32 * step));
  }

#if MLA_ARCH == 950
  // Four steps at once, from `step` on.
  template <typename Row>
  MLA_DEVICE static Floats4 multiply_four(Row row, int column, int step, const Fragment* queries,
                                          Floats4 sums) {
    Words8 a;
    Words8 b;
    MLA_UNROLL
    for (int i = 0; i < 4; ++i) {
      a.pairs[i] = key(row, column, step + i);
      b.pairs[i] = queries[step + i];
    }
    return mfma_fp8_k128(a, b, sums);
  }
#endif
};

template <Variant V>
using KeyProducts = std::conditional_t<V.multiplied == Number::kFp8, Fp8Products, HalfProducts<V>>;

}  // namespace mla::hip::MLA_GFX
