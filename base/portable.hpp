// Helpers for code that is compiled for both the host and a GPU.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define MLA_PORTABLE __host__ __device__ __forceinline__
#else
#define MLA_PORTABLE inline
#endif

namespace mla {

template <typename T>
MLA_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
MLA_PORTABLE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <typename T>
MLA_PORTABLE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
MLA_PORTABLE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

MLA_PORTABLE uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

MLA_PORTABLE float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// For exponents from -126 to 127.
MLA_PORTABLE float power_of_two(int exponent) {
  return float_of(static_cast<uint32_t>(exponent + 127) << 23);
}

}  // namespace mla
