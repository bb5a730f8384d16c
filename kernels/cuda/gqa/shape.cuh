// The compile-time shape of one GQA kernel, and its shared memory.
#pragma once

#include "kernels/cuda/common/merge.cuh"
#include "kernels/cuda/gqa/caches.cuh"
#include "kernels/cuda/gqa/rows.cuh"
#include "kernels/cuda/gqa/tile_rows.cuh"
#include "kernels/cuda/gqa/variant.hpp"

namespace mla::gqa {

// The next lane for a CTA, handed from the thread that took it off the queue to all others.
struct Ticket {
  ptx::PhaseBarrier full;
  ptx::PhaseBarrier empty;
  int first_entry;  // of the plan, or -1 if no lane is left
};

// The compute warps' results follow it, and then the stages.
struct alignas(128) Shared {
  static constexpr int kTickets = 2;

  ptx::PhaseBarrier tile_full[fused::kMaxStages];
  ptx::PhaseBarrier tile_empty[fused::kMaxStages];
  ptx::PhaseBarrier results_out;
  Ticket tickets[kTickets];
  fused::MergeAgenda agenda;
  float lses[kMostComputeWarps][kWarpRows];
  uint32_t unread[kLoadThreads];  // see lookahead.cuh

  // By one thread. Every thread arrives for itself, which lets racecheck see the order.
  __device__ void init_barriers(int compute_threads) {
    init_all(tile_full, kLoadThreads);
    init_all(tile_empty, compute_threads);
#pragma unroll
    for (Ticket& ticket : tickets) {
      ticket.full.init(1);
      ticket.empty.init(kLoadThreads + compute_threads);
    }
    results_out.init(compute_threads);
    agenda.settled.init(1);
  }
};

// The layers that a kernel serves: paged ones, without or with extras (extras.cuh), or those with lists of
// blocks.
enum class Layers : uint8_t { kPlain, kWithExtras, kBlocks };

template <Path ThePath, typename CacheType, Layers Served, int QkDim, int VDim = QkDim>
struct Shape {
  using Cache = CacheType;
  static constexpr bool kHopper = ThePath == Path::kHopper;
  using Args = std::conditional_t<Served == Layers::kPlain, fused::Plain<Arguments>, Arguments>;
  static constexpr bool kReadsBlocks = Served == Layers::kBlocks;
  static constexpr int kQkDim = QkDim;
  static constexpr int kVDim = VDim;
  static constexpr int kPanels = VDim / fused::kPanelColumns;
  static constexpr int kKeyBytes = QkDim * Cache::Keys::kBits / 8;
  static constexpr int kValueBytes = VDim * Cache::Values::kBits / 8;
  static constexpr int kTileRowBytes =
      kKeyBytes + kValueBytes + (Cache::kTokenScales || kReadsBlocks ? 2 * sizeof(float) : 0);
  static constexpr int kResultStride = 2 * VDim + 16;  // padded against bank conflicts

  // Q and the output take 3/8 of a register for each column.
  static constexpr int kMostWarps = QkDim > 256 ? 4 : kMostComputeWarps;
  // A bound of 512 threads keeps to 128 registers, with which two CTAs of four compute warps share an SM.
  static constexpr int kThreadBound = QkDim <= 128 ? 512 : kLoadThreads + 32 * kMostWarps;

  __device__ static uint32_t result_address(const Shared& shared, int warp, int row) {
    return ptx::shared_address(&shared) + sizeof(Shared) + (warp * kWarpRows + row) * kResultStride;
  }

  // It lies in the row's padding.
  __device__ static fused::Range& result_range(const Shared& shared, int warp, int row) {
    return ptx::shared_at<fused::Range>(result_address(shared, warp, row) + 2 * VDim);
  }

  // Row head x tokens + token of each array belongs to that head and token.
  struct Tile {
    TileRows<kKeyBytes> keys;
    TileRows<kValueBytes> values;
    uint32_t scales;  // K's and V's in turn. For blocks, a word in K's place says whether the row is present.

    __device__ Tile(const Shared& shared, const Layout& layout, int stage)
        : keys{result_address(shared, layout.warps(), 0) + stage * layout.tile_rows() * kTileRowBytes},
          values{keys.from(layout.tile_rows())},
          scales(values.from(layout.tile_rows())) {}
  };
};

}  // namespace mla::gqa
