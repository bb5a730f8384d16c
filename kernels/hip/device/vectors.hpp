// Registers and memory, for code that runs on a card or in the emulator.
//
// The build defines MLA_ARCH (942) and MLA_GFX (gfx942). The namespace keeps the targets apart in the
// emulator.
#pragma once

#include "base/portable.hpp"

#ifdef __HIP_DEVICE_COMPILE__
#define MLA_DEVICE __attribute__((always_inline)) inline
#define MLA_UNROLL _Pragma("unroll")
#else
#define MLA_DEVICE inline
#define MLA_UNROLL
#endif

#define MLA_KERNEL(...) MLA_KERNEL_OF(mla::hip::kThreads, __VA_ARGS__)

namespace mla::hip {

inline constexpr int kLanes = 64;
inline constexpr int kWaves = 4;  // of a workgroup, unless its kernel says otherwise
inline constexpr int kThreads = kWaves * kLanes;

using Words2 = uint32_t __attribute__((vector_size(8)));
using Words4 = uint32_t __attribute__((vector_size(16)));
using Floats2 = float __attribute__((vector_size(8)));
using Floats4 = float __attribute__((vector_size(16)));

struct Words8 {
  Words2 pairs[4];
};

// The address must be aligned to T.
template <typename T>
MLA_DEVICE T load(const void* address) {
  return *static_cast<const T*>(address);
}

template <typename T>
MLA_DEVICE void store(void* address, T value) {
  *static_cast<T*>(address) = value;
}

}  // namespace mla::hip
