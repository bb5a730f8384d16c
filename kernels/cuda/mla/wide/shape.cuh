// The fused kernel for 64 query rows on a 16-bit cache, where the tensor cores are the limit and nothing
// needs decoding. The roles are those of attention.cuh, but query rows are the rows of both products, and
// wgmma reads K and V straight from the tiles.
//
// Q arrives through the ring like a tile. Most of it then lives in the score warps' registers, which spares
// shared memory's bandwidth. A tile's weights take the place of its last panel, which is no part of V.
#pragma once

#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/mla/cache_half.cuh"
#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent::wide {

template <mla_kv_format Format, Layers Served = Layers::kPlain>
struct Shape {
  using Engine = ptx::WarpgroupEngine;
  using Cache = HalfCache<Format>;
  using Args = ArgumentsFor<Served>;

  static constexpr int kQkDim = 576;
  static constexpr int kVDim = 512;
  static constexpr int kRows = 64;
  static constexpr int kTokens = 64;
  static constexpr int kValuePanels = kVDim / kPanelColumns;
  static constexpr int kHeldQueryColumns = 320;
  static constexpr bool kBf16 = Format == MLA_KV_BF16;
  static constexpr bool kQueryInRing = true;
  static constexpr bool kListed = Served == Layers::kSparse;
  static constexpr bool kPacked = false;
  static constexpr bool kMayBeNarrower = kListed;
  static constexpr bool kMayCopyInBulk = false;
  static constexpr bool kScoreWarpsCheckPlan = true;
  static constexpr Mergers kMergers = Mergers::kValueWarps;
  using Tile = TileLayout<16, kTokens, kQkDim>;

  static constexpr int kScoreThreads = kGroupThreads;
  static constexpr int kValueThreads = 2 * kGroupThreads;
  static constexpr int kThreads = kGroupThreads + kScoreThreads + kValueThreads;
  static constexpr int kLaunchRegisters = 128;
  static constexpr int kLoadRegisters = 40;
  static constexpr int kScoreRegisters = 152;
  static constexpr int kValueRegisters = 160;

  using SoftmaxBarrier = ptx::NamedBarrier<2, kGroupThreads>;

  struct Shared {
    static constexpr int kStages = 2;

    ptx::PhaseBarrier tile_full[kStages];
    ptx::PhaseBarrier tile_empty[kStages];
    ptx::PhaseBarrier tile_scored[kStages];  // or, for Q, taken
    ptx::PhaseBarrier destinations_full;
    ptx::PhaseBarrier destinations_empty;
    MergeAgenda agenda;
    uint32_t unread[kGroupThreads];  // see lookahead.cuh
    float rescales[kStages][kRows];
    TileNote notes[kStages];
    TokenSpan row_spans[kRows];
    Destinations<kRows, kValuePanels, Format> destinations;
    alignas(1024) uint16_t query_rest[kRows * (kQkDim - kHeldQueryColumns)];

    __device__ void init_barriers() {
      init_all(tile_full, kGroupThreads);
      init_all(tile_empty, kValueThreads);
      init_all(tile_scored, kGroupThreads);
      destinations_full.init(kGroupThreads);
      destinations_empty.init(kValueThreads);
      agenda.settled.init(1);
    }

    __device__ uint32_t tile_address(int stage) const {
      return ptx::shared_address(this) + sizeof(Shared) + stage * Tile::kBytes;
    }
  };

  // 64 rows as core matrices: [depth / 8][row / 8].
  __device__ static uint64_t core_descriptor(uint32_t panel, int step) {
    return ptx::matrix_descriptor(panel + step * 2048, 1024, 128, ptx::Swizzle::kNone);
  }

  __device__ static void store_cores(uint32_t panel, int step, const ptx::Fragment& fragment) {
    const uint32_t address =
        panel + step * 2048 + threadIdx.x % kGroupThreads / 32 * 256 + threadIdx.x % 32 * 4;
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::shared_at<uint32_t>(address + i / 2 * 1024 + i % 2 * 128) = fragment[i];
  }
};

// The first of the two rows that a thread has of either product. The other is eight further.
__device__ __forceinline__ int first_own_row() {
  return threadIdx.x % kGroupThreads / 32 * 16 + threadIdx.x % 32 / 4;
}

}  // namespace mla::fused::latent::wide
