// The compile-time shape of one fused kernel, and its shared memory.
#pragma once

#include "kernels/cuda/common/merge.cuh"
#include "kernels/cuda/mla/decoded_values.cuh"
#include "kernels/cuda/mla/destinations.cuh"
#include "kernels/cuda/mla/lists/tile.cuh"
#include "kernels/cuda/mla/pair.cuh"

namespace mla::fused::latent {

inline constexpr int kGroupThreads = 128;  // a warpgroup
inline constexpr int kScoreWarps = 4;

// Who merges the splits. The load warps and the last score warpgroup are free first, and have their places
// worked out before the results come. But 32 rows need twice the threads to read them in one round trip.
enum class Mergers : uint8_t { kValueWarps, kFirstFree, kScoreAndValueWarps };

// The layers that a kernel serves: paged ones, without or with extras (extras.cuh), or sparse ones.
enum class Layers : uint8_t { kPlain, kWithExtras, kSparse };

template <Layers Served>
using ArgumentsFor = std::conditional_t<Served == Layers::kPlain, Plain<Arguments>, Arguments>;

// Whether column `first` + `more` exists. A shape with kMayBeNarrower also serves layers that lack part of
// its last panel, and reads zeros there. `first` is known at compile time, and `more` stays in its 128 bytes.
template <typename S>
__device__ __forceinline__ bool has_column(const Arguments& args, int first, int more) {
  constexpr int kMostColumns = 128 * 8 / S::Tile::kBits;
  return !S::kMayBeNarrower || first + greater(kMostColumns, 128) <= S::kVDim ||
         first + more < args.extras.qk_dim;
}

template <typename S>
__device__ __forceinline__ int stored_columns(const Arguments& args) {
  return S::kMayBeNarrower ? args.extras.qk_dim : S::kQkDim;
}

// The ring of tiles follows the rest of the shared memory.
template <typename S>
__device__ __forceinline__ uint32_t tile_address(const typename S::Shared& shared, int stage) {
  return ptx::shared_address(&shared) + sizeof(shared) + stage * S::Tile::kBytes;
}

// What the rows of the tiles must be multiplied by.
template <typename S>
__device__ __forceinline__ float scale_of_tiles(const Arguments& args) {
  if (S::kListed && S::Cache::kFormat == MLA_KV_FP8) return larger_cache_scale(args.tensors);
  return cache_scale(S::Cache::kFormat, args.tensors);
}

template <typename Cache, int Tokens>
struct MessageScales {};

template <typename Cache, int Tokens>
requires(Cache::kScaleGroups > 0) struct MessageScales<Cache, Tokens> {
  uint16_t value_scales[Cache::kScaleGroups][Tokens];
};

// With 16 rows on 16-bit tiles, the registers of a second score warpgroup are of more use to the value warps.
template <typename Cache, int Rows, Layers Served>
inline constexpr bool kWantsHelp = (Cache::kBits < 16) || (Rows > 16) || Served == Layers::kSparse;

template <typename EngineType, typename CacheType, int QkDim, int VDim, int Rows, int Tokens = 64,
          Layers Served = Layers::kPlain, bool MayBeHelped = kWantsHelp<CacheType, Rows, Served>>
struct Shape {
  using Engine = EngineType;
  using Cache = CacheType;
  using Args = ArgumentsFor<Served>;
  static constexpr bool kListed = Served == Layers::kSparse;
  using Tile = std::conditional_t<kListed, ListTile<Cache::kFormat, Tokens, QkDim>,
                                  TileLayout<Cache::kBits, Tokens, QkDim>>;

  static constexpr int kQkDim = QkDim;
  static constexpr int kVDim = VDim;
  static constexpr int kRows = Rows;
  static constexpr int kTokens = Tokens;
  static constexpr int kSpareTiles = 0;  // in the ring, beside those of its `stages`
  static constexpr bool kBf16 = Cache::kValueType == ptx::Element::kBf16;
  static constexpr bool kFp8Query = Cache::kKeyType == ptx::Element::kFp8;
  static constexpr bool kQueryInRing = false;
  static constexpr bool kPacked = format_of(Cache::kFormat).scaling == Scaling::kPacked;
  static constexpr bool kMayBeNarrower = kListed ? !kPacked : QkDim == 320;
  static constexpr bool kMayCopyInBulk = kListed && Engine::kHopper;

  // A warp cannot decode while its wgmma reads its registers, so where the registers allow it a second
  // warpgroup takes over some blocks of the score. It has no softmax to do, and gets more of them. An
  // fp8 Q needs no decoding, and at 32 rows is slower with help.
  static constexpr bool kHelped = MayBeHelped && Engine::kHopper && Rows <= (kFp8Query ? 16 : 32);
  // With two score warpgroups on wgmma, mma.sync sums the values as fast, and is done sooner.
  using ValueEngine = std::conditional_t<kHelped || Rows == 16, ptx::WarpEngine, Engine>;
  // Unhelped, wgmma reads 16-bit keys from the tile, and values wait in registers for their weights.
  static constexpr bool kReadsKeysInPlace = Engine::kHopper && Cache::kBits == 16 && !kHelped;
  static constexpr bool kDecodesOnce = kHelped && Rows == 16 && Tile::kScaled;  // see decoded_values.cuh
  static constexpr int kBlocks = QkDim / kBlock;
  static constexpr int kOwnBlocks = !kHelped ? kBlocks : kPacked ? 8 : kBlocks * 4 / 9;

  static constexpr int kScoreThreads = (kHelped ? 2 : 1) * kGroupThreads;
  static constexpr int kValueWarps = VDim / kPanelColumns;
  static constexpr int kValueThreads = 32 * kValueWarps;
  static constexpr int kThreads = kGroupThreads + kScoreThreads + kValueThreads;

  // With 64 rows the output alone takes 128 registers of each value thread, so the roles trade them. Five
  // warpgroups start with 96 each, too few to score or merge without spills, and the one role that does not
  // merge can spare some.
  static constexpr bool kWide = Rows == 64;
  static constexpr bool kMayBePaired = kWide && !kListed;
  static constexpr bool kScoresByRow = kWide && kFp8Query;  // see wide/fp8_score_warps.cuh
  static constexpr bool kCrowded = kThreads == 5 * kGroupThreads;
  static constexpr Mergers kMergers = Engine::kHopper && Rows == 16 ? Mergers::kFirstFree
                                      : kHelped                     ? Mergers::kScoreAndValueWarps
                                                                    : Mergers::kValueWarps;
  static constexpr int kLaunchRegisters = kCrowded ? 96 : 128;
  // At 64 rows, lists and block scales take the registers for that.
  static constexpr bool kValuesReadAhead = !kWide || (!kListed && !Tile::kScaled);
  static constexpr int kWideValueRegisters = kScoresByRow ? 192 : kListed ? 176 : 184;
  static constexpr int kWideScoreRegisters = kScoresByRow ? 88 : 120;
  static constexpr int kLoadRegisters = kWide        ? 512 - kWideScoreRegisters - 2 * kWideValueRegisters
                                        : !kCrowded  ? kLaunchRegisters
                                        : Rows == 16 ? 104
                                                     : 48;
  static constexpr int kScoreRegisters = kWide ? kWideScoreRegisters : kCrowded ? 104 : kLaunchRegisters;
  static constexpr int kValueRegisters = kWide        ? kWideValueRegisters
                                         : !kCrowded  ? kLaunchRegisters
                                         : Rows == 16 ? 80
                                                      : 112;
  static constexpr bool kShortOfRegisters = (kWide && !kScoresByRow) || (kCrowded && Rows == 32);

  // At 64 rows only the value warps have the registers to read all of Q at once, and they convert it twice as
  // fast as one score warpgroup.
  static constexpr bool kValueWarpsBringQuery = kWide || (!MayBeHelped && Cache::kBits < 16);
  static constexpr int kQueryThreads = kValueWarpsBringQuery ? kValueThreads : kScoreThreads;
  static constexpr bool kScoreWarpsCheckPlan =
      kValueWarpsBringQuery;  // It falls to the role that does not read Q.
  // From one chunk of a row of Q to the next. The padding puts them in different banks.
  static constexpr int kQueryStride = 16 * Rows + 16;

  using SoftmaxBarrier = ptx::NamedBarrier<2, kGroupThreads>;
  using QueryBarrier = ptx::NamedBarrier<3, kScoreThreads + (kValueWarpsBringQuery ? kValueThreads : 0)>;

  static constexpr int kMessages = kHelped && Tile::kScaled && !kDecodesOnce ? 4 : 2;

  // From the score warps to the value warps: one for each tile, and a last one for each segment.
  struct alignas(128) Message : MessageScales<Cache, Tokens> {
    union {
      alignas(128) uint16_t weights[Tokens * Rows];
      Destinations<Rows, kValueWarps, Cache::kFormat> destinations;
    };
    float rescales[Rows];
    int rescaled;
  };

  struct Shared {
    ptx::PhaseBarrier tile_full[kMaxStages];
    ptx::PhaseBarrier tile_empty[kMaxStages];
    ptx::PhaseBarrier tile_scored[kReadsKeysInPlace ? kMaxStages : 1];
    ptx::PhaseBarrier message_full[kMessages];
    ptx::PhaseBarrier message_empty[kMessages];
    ptx::PhaseBarrier help_full;
    ptx::PhaseBarrier help_empty;
    ptx::PhaseBarrier results_out;
    ptx::PhaseBarrier pair_ready;
    MergeAgenda agenda;
    uint32_t unread[kGroupThreads];  // see lookahead.cuh
    alignas(16) float row_scales[Rows];
    alignas(16) TokenSpan row_spans[Rows];
    alignas(16) float warp_peaks[Rows][kScoreWarps];
    float warp_sums[Rows][kScoreWarps];
    float references[Rows];
    TileNote notes[kListed ? kMaxStages : 1];
    float4 help[kHelped ? Rows / 8 : 1][kHelped ? kGroupThreads : 1];
    Message messages[kMessages];
    DecodedValues<kDecodesOnce ? Tokens : 0, VDim> decoded[kMessages];
    alignas(1024) uint8_t query[kQueryStride * QkDim / (kFp8Query ? 16 : 8)];

    // By one thread, since the lanes of a warp would take turns, with a fence each. Every thread arrives for
    // itself, which lets racecheck see the order.
    __device__ void init_barriers() {
      init_all(tile_full, kGroupThreads);
      init_all(tile_empty, (kReadsKeysInPlace ? 0 : kScoreThreads) + (kDecodesOnce ? 0 : kValueThreads));
      if (kReadsKeysInPlace) init_all(tile_scored, kScoreThreads);
      init_all(message_full, kGroupThreads);
      init_all(message_empty, kValueThreads);
      if (kHelped) help_full.init(kGroupThreads);
      if (kHelped) help_empty.init(kGroupThreads);
      results_out.init(kValueThreads);
      if (kMayBePaired) pair_ready.init(Pair::kArrivals);
      agenda.settled.init(1);
    }
  };
};

}  // namespace mla::fused::latent
