// Tensor cores. The two engines, here and in wgmma.cuh, both multiply 16 rows a warp, held in registers, by
// `Columns` columns in shared memory, and their fragments have the same layout, so a kernel is written once
// for both.
//
// The shared operand is a grid of 128-byte core matrices (8 x 16 bytes). Cores that are neighbours in the
// columns are adjacent, and the next 16 bytes of depth are `stride` bytes on.
#pragma once

#include <cstdint>

namespace mla::ptx {

// kFp8 is e4m3. With kE5m2 only the first operand has that type, and the second is e4m3.
enum class Element : uint8_t { kBf16, kFp16, kFp8, kE5m2 };

template <Element Type>
struct ElementOf {
  static constexpr Element kType = Type;
};

// What a row of a core matrix runs along.
enum class Major : uint8_t { kDepth, kColumns };

using Fragment = uint32_t[4];

// [j][0..1] are columns 8 j + 2 (lane % 4) and the next, in row lane / 4; [j][2..3] the same eight rows down.
template <int Columns>
using Accumulator = float[Columns / 8][4];

// Lanes 8 i to 8 i + 7 give the row addresses of matrix i.
template <bool Transposed>
__device__ __forceinline__ void load_matrices(uint32_t address, uint32_t (&words)[4]) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

template <bool Transposed>
__device__ __forceinline__ void load_matrices(uint32_t address, uint32_t (&words)[2]) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(address)
                 : "memory");
  }
}

// Zeros unless it is wanted. A branch could make ptxas wait for each wgmma around it.
__device__ __forceinline__ void load_transposed_if(bool wanted, uint32_t address, uint32_t (&words)[4]) {
  words[0] = words[1] = words[2] = words[3] = 0;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, "
      "%3}, [%4]; }"
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
      : "r"(address), "r"(static_cast<uint32_t>(wanted))
      : "memory");
}

// Four 8 x 8 matrices. Lane i gives the address of row i % 8 of matrix i / 8. Needs sm_90.
template <bool Transposed>
__device__ __forceinline__ void store_matrices(uint32_t address, const uint32_t (&words)[4]) {
#define MLA_STMATRIX(FORM)                                                                                \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" FORM ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), \
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])                                 \
               : "memory")
  if constexpr (Transposed) {
    MLA_STMATRIX(".trans");
  } else {
    MLA_STMATRIX("");
  }
#undef MLA_STMATRIX
}

// An 8 x 8 matrix of 16-bit values, two to a lane.
__device__ __forceinline__ uint32_t transpose_matrix(uint32_t pair) {
  uint32_t transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(pair));
  return transposed;
}

// A lane gives column lane / 4 of the second operand: depths 2 (lane % 4) and the next, and those eight on.
template <Element Type>
__device__ __forceinline__ void multiply_8_columns(float (&d)[4], const Fragment& a, uint32_t shallow,
                                                   uint32_t deep) {
#define MLA_MMA(TYPE)                                                                 \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(shallow), "r"(deep))
  if constexpr (Type == Element::kBf16) {
    MLA_MMA("bf16");
  } else {
    MLA_MMA("f16");
  }
#undef MLA_MMA
}

// mma.sync: each warp on its own, and done on return.
struct WarpEngine {
  static constexpr bool kHopper = false;

  template <int Columns, Major Layout>
  struct Operand {
    uint32_t words[Columns / 16][4];

    __device__ Operand(uint32_t matrix, int step, int stride = 16 * Columns) {
      // The two depths of eight columns go to neighbouring registers, where the instruction wants them.
      const uint32_t lane = threadIdx.x % 32;
      const uint32_t offset = (lane % 8 + lane / 16 * 8) * 16 + lane / 8 % 2 * stride;
#pragma unroll
      for (int i = 0; i < Columns / 16; ++i)
        load_matrices<Layout == Major::kColumns>(matrix + 2 * step * stride + offset + 256 * i, words[i]);
    }
  };

  template <Element Type, int Columns, Major Layout>
  __device__ static void multiply(Accumulator<Columns>& d, const Fragment& a,
                                  const Operand<Columns, Layout>& b) {
#pragma unroll
    for (int j = 0; j < Columns / 8; ++j)
      multiply_8_columns<Type>(d[j], a, b.words[j / 2][j % 2 * 2], b.words[j / 2][j % 2 * 2 + 1]);
  }

  __device__ static void begin() {}
  __device__ static void commit() {}
  template <int Pending>
  __device__ static void wait() {}
};

// These keep the compiler from moving work on registers across the engine's fences and waits.
__device__ __forceinline__ void pin(Fragment& a) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

template <int Groups>
__device__ __forceinline__ void pin(float (&d)[Groups][4]) {
#pragma unroll
  for (auto& group : d)
    asm volatile("" : "+f"(group[0]), "+f"(group[1]), "+f"(group[2]), "+f"(group[3])::"memory");
}

}  // namespace mla::ptx
