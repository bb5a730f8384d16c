// The fused kernel for 64 query rows on a 16-bit cache, where the tensor cores are the limit and nothing
// needs decoding. The roles are those of attention.cuh, but query rows are the rows of both products, and
// wgmma reads K and V straight from the tiles.
//
// While one tile is loaded, a second is scored and a third summed. Three of 64 tokens would leave no room
// for Q, so tiles have 32. Q arrives through the ring, as two tiles. Most of it then lives in the score
// warps' registers, which spares shared memory's bandwidth. A tile's weights take the place of its last
// panel, which is no part of V.
#pragma once

#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/mla/cache_half.cuh"
#include "kernels/cuda/mla/wide/row_softmax.cuh"

namespace mla::fused::latent::wide {

template <mla_kv_format Format, Layers Served = Layers::kPlain>
struct Shape {
  using Engine = ptx::WarpgroupEngine;
  using Cache = HalfCache<Format>;
  using Args = ArgumentsFor<Served>;

  static constexpr int kQkDim = 576;
  static constexpr int kVDim = 512;
  static constexpr int kRows = 64;
  static constexpr int kTokens = 32;
  static constexpr int kSpareTiles = 1;
  static constexpr int kValuePanels = kVDim / kPanelColumns;
  static constexpr int kHeldQueryColumns = 384;
  static constexpr bool kBf16 = Format == MLA_KV_BF16;
  static constexpr bool kQueryInRing = true;
  static constexpr bool kListed = Served == Layers::kSparse;
  static constexpr bool kPacked = false;
  static constexpr bool kMayBeNarrower = kListed;
  static constexpr bool kMayBePaired = !kListed;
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
    static constexpr int kStages = 5;

    ptx::PhaseBarrier tile_full[kStages];
    ptx::PhaseBarrier tile_empty[kStages];
    ptx::PhaseBarrier tile_scored[kStages];  // or, for Q, taken
    ptx::PhaseBarrier destinations_full;
    ptx::PhaseBarrier destinations_empty;
    ptx::PhaseBarrier pair_ready;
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
      if (kMayBePaired) pair_ready.init(Pair::kArrivals);
      agenda.settled.init(1);
    }
  };
};

}  // namespace mla::fused::latent::wide
