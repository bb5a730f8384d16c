// The fused kernel for mxfp4 at precision `fast`, with both products on the fp8 tensor cores. Decoding limits
// the exact kernel, and so does the shared memory through which its 16-bit values pass. Bytes halve both.
//
// Three score warpgroups take the tiles in turn. Each decodes its tile once, scores it from registers, and
// sends the value warpgroup the decoded bytes and fp8 weights, which are relative to that tile's own maximum.
// So a weight's range need only cover its tile, and those cores' coarse sums never run past 64 tokens.
//
// wgmma wants bytes of consecutive tokens side by side, but stmatrix transposes only pairs of bytes. So a row
// of the values is two columns, interleaved. Each query row has two rows of weights, with zeros in the place
// of the one column or of the other.
#pragma once

#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/mla/fast_mxfp4/cache.cuh"
#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent::fast_mxfp4 {

template <int QkDim, int VDim>
struct Shape {
  using Engine = ptx::WarpgroupEngine;
  using Cache = fast_mxfp4::Cache<VDim>;
  using Args = Plain<Arguments>;

  static constexpr int kQkDim = QkDim;
  static constexpr int kVDim = VDim;
  static constexpr int kRows = 16;
  static constexpr int kTokens = 64;
  static constexpr bool kBf16 = false;
  static constexpr bool kFp8Query = true;
  static constexpr bool kQueryInRing = false;
  static constexpr bool kListed = false;
  static constexpr bool kPacked = false;
  static constexpr bool kMayBeNarrower = QkDim == 320;
  static constexpr bool kMayBePaired = false;
  static constexpr bool kHelped = true;  // Several warpgroups read Q.
  static constexpr bool kScoreWarpsCheckPlan = false;
  static constexpr Mergers kMergers = Mergers::kScoreAndValueWarps;
  using Tile = WholeRows<Cache::kBits, kTokens, QkDim / kBlock>;

  static constexpr int kScoreGroups = 3;
  static constexpr int kSpareTiles = 1;  // so that even two stages leave one for each group
  static constexpr int kScoreThreads = kScoreGroups * kGroupThreads;
  static constexpr int kValueThreads = kGroupThreads;
  static constexpr int kThreads = kGroupThreads + kScoreThreads + kValueThreads;
  static constexpr int kLaunchRegisters = 96;
  static constexpr int kLoadRegisters = 48;
  static constexpr int kScoreRegisters = 96;
  static constexpr int kValueRegisters = 144;
  static constexpr int kQueryThreads = 2 * kGroupThreads;
  static constexpr int kQueryStride = 16 * kRows + 16;

  // The values are the first operand of this many products, each with 64 pairs of columns.
  static constexpr int kProducts = VDim / 128;
  static constexpr int kValueStepBytes = 64 * 32;  // 16 tokens of a product
  // The padding puts two products' rows in different banks.
  static constexpr int kProductBytes = kScoreWarps * kValueStepBytes + 16;
  static constexpr int kWeightStepBytes = 2 * kRows * 32;
  static constexpr int kOwnPanels = kProducts / 2;  // of a value warp

  // Where a panel's values start: in two products, among the rows of one warp.
  __device__ static int panel_offset(int panel) {
    return panel % kOwnPanels * 2 * kProductBytes + panel / kOwnPanels * 512;
  }

  using QueryBarrier = ptx::NamedBarrier<3, kScoreThreads>;
  using ValueBarrier = ptx::NamedBarrier<2, kValueThreads>;

  // A thread of either role has the same four query rows, and an entry of `references` or `totals` is for
  // those.
  struct alignas(128) Message {
    uint8_t weights[kScoreWarps * kWeightStepBytes];
    uint8_t values[kProducts * kProductBytes];
    float4 references[4];  // what the weights are relative to
    float4 totals[kGroupThreads];
  };

  struct Shared {
    ptx::PhaseBarrier tile_full[kMaxStages + kSpareTiles];
    ptx::PhaseBarrier tile_empty[kMaxStages + kSpareTiles];
    ptx::PhaseBarrier message_full[kScoreGroups];
    ptx::PhaseBarrier message_empty[kScoreGroups];
    ptx::PhaseBarrier results_out;
    MergeAgenda agenda;
    uint32_t unread[kGroupThreads];  // see lookahead.cuh
    alignas(16) float row_scales[kRows];
    alignas(16) TokenSpan row_spans[kRows];
    alignas(16) float warp_references[kScoreGroups][kScoreWarps][kRows];
    alignas(16) float warp_totals[kRows][kScoreWarps];
    Destinations<kRows, VDim / kPanelColumns, Cache::kFormat> destinations;
    Message messages[kScoreGroups];
    alignas(1024) uint8_t query[kQueryStride * QkDim / 16];

    __device__ void init_barriers() {
      init_all(tile_full, kGroupThreads);
      init_all(tile_empty, kGroupThreads);
      init_all(message_full, kGroupThreads);
      init_all(message_empty, kValueThreads);
      results_out.init(kValueThreads);
      agenda.settled.init(1);
    }
  };
};

// One of a thread's four query rows.
__device__ __forceinline__ int own_row(int index) { return index / 2 * 8 + threadIdx.x % 4 * 2 + index % 2; }

// 32 bytes of each row, as core matrices: [row / 8][byte / 16].
__device__ __forceinline__ uint64_t step_descriptor(uint32_t address) {
  return ptx::matrix_descriptor(address, 128, 256, ptx::Swizzle::kNone);
}

}  // namespace mla::fused::latent::fast_mxfp4
