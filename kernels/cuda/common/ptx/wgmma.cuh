// Hopper's engine: the four warps of a warpgroup together, asynchronously. See mma.cuh for the layouts.
#pragma once

#include "kernels/cuda/common/ptx/mma.cuh"

namespace mla::ptx {

#define MLA_SUMS_8(d, j)                                                                            \
  "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3]), "+f"(d[j + 1][0]), "+f"(d[j + 1][1]), \
      "+f"(d[j + 1][2]), "+f"(d[j + 1][3])
#define MLA_SUMS_16(d, j) MLA_SUMS_8(d, j), MLA_SUMS_8(d, j + 2)
#define MLA_SUMS_32(d, j) MLA_SUMS_16(d, j), MLA_SUMS_16(d, j + 4)
#define MLA_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define MLA_NAMES_16 MLA_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MLA_NAMES_32 \
  MLA_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

#define MLA_SUMS_64(d, j) MLA_SUMS_32(d, j), MLA_SUMS_32(d, j + 8)
#define MLA_NAMES_64                                                                 \
  MLA_NAMES_32                                                                       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

enum class Swizzle : uint8_t { kNone = 0, k128Bytes = 1, k64Bytes = 2 };

__device__ __forceinline__ uint64_t matrix_descriptor(uint32_t address, uint32_t leading_bytes,
                                                      uint32_t stride_bytes, Swizzle swizzle) {
  // In a cluster, an address also names its CTA.
  const uint32_t low = (address % (1 << 18) >> 4) + (leading_bytes << 12);
  const uint32_t high = (stride_bytes >> 4) | (static_cast<uint32_t>(swizzle) << 30);
  return (static_cast<uint64_t>(high) << 32) | low;
}

// No carry reaches the high word, but the compiler would allow for one.
__device__ __forceinline__ uint64_t further(uint64_t descriptor, uint32_t bytes) {
  uint64_t moved;
  asm("mov.b64 %0, {%1, %2};"
      : "=l"(moved)
      : "r"(static_cast<uint32_t>(descriptor) + bytes / 16), "r"(static_cast<uint32_t>(descriptor >> 32)));
  return moved;
}

struct WarpgroupEngine {
  static constexpr bool kHopper = true;

  template <int Columns, Major Layout>
  struct Operand {
    uint64_t descriptor;

    __device__ explicit Operand(uint64_t any_layout) : descriptor(any_layout) {}
    __device__ Operand(uint32_t matrix, int step, int stride = 16 * Columns)
        : descriptor(further(matrix_descriptor(matrix, stride, 128, Swizzle::kNone), 2 * step * stride)) {}
  };

  template <Element Type, int Columns, Major Layout>
  __device__ static void multiply(Accumulator<Columns>& d, const Fragment& a,
                                  const Operand<Columns, Layout>& b) {
#define MLA_WGMMA(SHAPE, SUMS, INPUTS, TAIL)                                                             \
  asm volatile("wgmma.mma_async.sync.aligned." SHAPE " {" MLA_NAMES_##SUMS "}, " INPUTS ", 1, 1, 1" TAIL \
               : MLA_SUMS_##SUMS(d, 0)                                                                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor),                          \
                 "n"(Layout == Major::kColumns ? 1 : 0))
#define MLA_WGMMA_OF_TYPE(COLUMNS, SUMS, INPUTS, TRANSPOSE)                          \
  if constexpr (Type == Element::kBf16) {                                            \
    MLA_WGMMA("m64n" COLUMNS "k16.f32.bf16.bf16", SUMS, INPUTS, ", " TRANSPOSE ";"); \
  } else if constexpr (Type == Element::kFp16) {                                     \
    MLA_WGMMA("m64n" COLUMNS "k16.f32.f16.f16", SUMS, INPUTS, ", " TRANSPOSE ";");   \
  } else if constexpr (Type == Element::kFp8) {                                      \
    MLA_WGMMA("m64n" COLUMNS "k32.f32.e4m3.e4m3", SUMS, INPUTS, ";");                \
  } else {                                                                           \
    MLA_WGMMA("m64n" COLUMNS "k32.f32.e5m2.e4m3", SUMS, INPUTS, ";");                \
  }
    if constexpr (Columns == 16) {
      MLA_WGMMA_OF_TYPE("16", 8, "{%8, %9, %10, %11}, %12", "%13")
    } else if constexpr (Columns == 32) {
      MLA_WGMMA_OF_TYPE("32", 16, "{%16, %17, %18, %19}, %20", "%21")
    } else {
      static_assert(Columns == 64);
      MLA_WGMMA_OF_TYPE("64", 32, "{%32, %33, %34, %35}, %36", "%37")
    }
#undef MLA_WGMMA_OF_TYPE
#undef MLA_WGMMA
  }

  // With both operands in shared memory.
  template <Element Type, Major Layout, int Groups>
  __device__ static void multiply_shared(float (&d)[Groups][4], uint64_t a, uint64_t b) {
#define MLA_WGMMA(SHAPE, SUMS, INPUTS)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned." SHAPE " {" MLA_NAMES_##SUMS "}, " INPUTS ";" \
               : MLA_SUMS_##SUMS(d, 0)                                                      \
               : "l"(a), "l"(b), "n"(Layout == Major::kColumns ? 1 : 0))
#define MLA_WGMMA_OF_TYPE(COLUMNS, SUMS, INPUTS)                 \
  if constexpr (Type == Element::kBf16) {                        \
    MLA_WGMMA("m64n" COLUMNS "k16.f32.bf16.bf16", SUMS, INPUTS); \
  } else {                                                       \
    MLA_WGMMA("m64n" COLUMNS "k16.f32.f16.f16", SUMS, INPUTS);   \
  }
    if constexpr (Type == Element::kFp8) {
      static_assert(Groups == 8 && Layout == Major::kDepth);
      MLA_WGMMA("m64n64k32.f32.e4m3.e4m3", 32, "%32, %33, 1, 1, 1");
    } else if constexpr (Groups == 2) {
      MLA_WGMMA_OF_TYPE("16", 8, "%8, %9, 1, 1, 1, 0, %10")
    } else if constexpr (Groups == 4) {
      MLA_WGMMA_OF_TYPE("32", 16, "%16, %17, 1, 1, 1, 0, %18")
    } else {
      static_assert(Groups == 16);
      MLA_WGMMA_OF_TYPE("128", 64, "%64, %65, 1, 1, 1, 0, %66")
    }
#undef MLA_WGMMA_OF_TYPE
#undef MLA_WGMMA
  }

  // The same for Element::kE5m2. Unless it `adds`, the product replaces the sums.
  __device__ static void multiply_shared_e5m2(Accumulator<32>& d, uint64_t a, uint64_t b, bool adds) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.u32 adds, %18, 0; wgmma.mma_async.sync.aligned.m64n32k32.f32.e5m2.e4m3 "
        "{" MLA_NAMES_16 "}, %16, %17, adds, 1, 1; }"
        : MLA_SUMS_16(d, 0)
        : "l"(a), "l"(b), "r"(static_cast<uint32_t>(adds)));
  }

  // Goes between writing registers and the multiplications that use them.
  __device__ static void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  __device__ static void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  template <int Pending>
  __device__ static void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  }
};

// Moves registers between the warpgroups of a CTA, each of which started with `AtLaunch` a thread.
template <int Count, int AtLaunch>
__device__ __forceinline__ void set_registers() {
  if constexpr (Count > AtLaunch) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  if constexpr (Count < AtLaunch) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace mla::ptx
