#pragma once

#include "base/portable.hpp"

namespace mla {

inline constexpr uint32_t kQuietNanBits = 0x7FC00000;

MLA_PORTABLE float magnitude_of(float value) { return float_of(bits_of(value) & 0x7FFFFFFF); }
MLA_PORTABLE bool is_nan(float value) { return (bits_of(value) & 0x7FFFFFFF) > 0x7F800000; }

// Magnitudes order as their bits do. Infinities and NaNs count as 0, so that one cannot spoil a scale.
MLA_PORTABLE uint32_t finite_magnitude_bits(float value) {
  const uint32_t bits = bits_of(magnitude_of(value));
  return bits < 0x7F800000 ? bits : 0;
}

// The magnitudes of a small floating-point type. Signs and special codes belong to each codec.
template <int MantissaBits, int Bias, uint32_t LargestCode>
struct Minifloat {
  static constexpr int kDroppedBits = 23 - MantissaBits;
  static constexpr uint32_t kRebias = static_cast<uint32_t>(127 - Bias) << MantissaBits;

  MLA_PORTABLE static float decode(uint32_t code) {
    if (code < (1U << MantissaBits)) return static_cast<float>(code) * power_of_two(1 - Bias - MantissaBits);
    return float_of((code + kRebias) << kDroppedBits);
  }

  // Rounds to nearest, ties to even, and saturates.
  MLA_PORTABLE static uint32_t encode(float value) {
    const float magnitude = magnitude_of(value);
    // Adding a number whose last place is the subnormal step makes the hardware do the rounding.
    const float step_keeper = power_of_two(24 - Bias - MantissaBits);
    const uint32_t subnormal = bits_of(magnitude + step_keeper) - bits_of(step_keeper);
    const uint32_t bits = bits_of(magnitude);
    const uint32_t rounded = bits + (1U << (kDroppedBits - 1)) - 1 + ((bits >> kDroppedBits) & 1);
    const uint32_t normal = lesser((rounded >> kDroppedBits) - kRebias, LargestCode);
    // A mask, since compilers will not vectorise a choice that could skip a floating-point addition.
    const uint32_t is_subnormal = bits < bits_of(power_of_two(1 - Bias)) ? ~0U : 0;
    return (subnormal & is_subnormal) | (normal & ~is_subnormal);
  }
};

}  // namespace mla
