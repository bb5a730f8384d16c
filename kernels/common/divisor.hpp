#pragma once

#include "base/portable.hpp"

namespace mla {

// Division of a number below 2^31 by a divisor that the host knows: three instructions and not forty.
struct Divisor {
  int32_t value;
  uint32_t multiplier;
  uint32_t shift;

  static Divisor of(int32_t value) {
    uint32_t shift = 0;
    while ((int64_t{1} << shift) < value) ++shift;
    return {value, static_cast<uint32_t>(((uint64_t{1} << (31 + shift)) + value - 1) / value), shift};
  }

  MLA_PORTABLE int quotient(uint32_t dividend) const {
    const uint32_t doubled = dividend * 2;
    return static_cast<int>(static_cast<uint32_t>((uint64_t{doubled} * multiplier) >> 32) >> shift);
  }
};

}  // namespace mla
