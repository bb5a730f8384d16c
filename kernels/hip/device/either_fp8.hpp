// Four codes of either kind of fp8 as 16-bit values or as the card's own, exactly, on either card.
#pragma once

#include "kernels/hip/device/numbers.hpp"

namespace mla::hip::MLA_GFX {

// `scale` is a power of two, and only for bf16.
template <bool ToBf16>
MLA_DEVICE Words2 widen_own_fp8(uint32_t word, float scale) {
  if constexpr (ToBf16) return Words2{fp8_to_bf16<false>(word, scale), fp8_to_bf16<true>(word, scale)};
  return Words2{fp8_to_fp16<false>(word), fp8_to_fp16<true>(word)};
}

// What ocp_as_own and widen_ocp give must still be multiplied by this.
inline constexpr float kOcpGain = MLA_ARCH == 942 ? 2 : 1;

// As e4m3fnuz, an OCP code means half its value, except for -0 and NaN. A NaN spoils its three neighbours
// too.
MLA_DEVICE uint32_t ocp_as_own(uint32_t word) {
  if constexpr (MLA_ARCH == 942) {
    constexpr uint32_t kSigns = 0x80808080;
    const uint32_t magnitudes = word & ~kSigns;
    const bool has_nan = ((magnitudes + 0x01010101) & kSigns) != 0;
    word = has_nan ? kSigns : word & ((magnitudes + ~kSigns) | ~kSigns);
  }
  return word;
}

template <bool ToBf16>
MLA_DEVICE Words2 widen_ocp(uint32_t word, float scale) {
  return widen_own_fp8<ToBf16>(ocp_as_own(word), scale);
}

// The largest e4m3fnuz code is OCP's NaN, so gfx950 cannot use its instruction.
template <bool ToBf16>
MLA_DEVICE Words2 widen_fnuz(uint32_t word) {
  if constexpr (MLA_ARCH == 942) return widen_own_fp8<ToBf16>(word, 1);
  const auto pair = [](uint32_t codes) {
    return floats_to_halves(ToBf16 ? MLA_DTYPE_BF16 : MLA_DTYPE_FP16, Fp8Fnuz::decode(codes),
                            Fp8Fnuz::decode(codes >> 8));
  };
  return Words2{pair(word), pair(word >> 16)};
}

}  // namespace mla::hip::MLA_GFX
