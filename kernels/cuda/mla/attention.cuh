// The fused decode kernel behind `splitk` and `persistent`, on Hopper and on Ampere.
//
// Tokens are the rows of both products, S' = K Q' and O' = V' P', and query rows are their columns. So 16
// heads cost 16 columns and not a padded tile of 64, and the cache is the operand that comes from registers,
// where it can be decoded. A CTA has three roles, joined by rings in shared memory:
//
//   load warps (4)          copy tiles of encoded tokens, and arrange the merge
//   score warps (4 or 8)    convert Q, multiply, and send softmax weights
//   value warps (4 or 8)    accumulate 64 output columns each, and write the result
//
// The shape says which of them then merge the splits.
#pragma once

#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/mla/lists/load_warps.cuh"
#include "kernels/cuda/mla/load_warps.cuh"
#include "kernels/cuda/mla/score_warps.cuh"
#include "kernels/cuda/mla/start.cuh"
#include "kernels/cuda/mla/value_warps.cuh"
#include "kernels/cuda/mla/variant.hpp"
#include "kernels/cuda/mla/wide/fp8_score_warps.cuh"

namespace mla::fused::latent {

template <typename S>
using ArgumentsOf = std::conditional_t<S::kListed, ListArguments, typename S::Args>;

template <typename S, typename Score, typename Value>
__device__ __forceinline__ void serve(const ArgumentsOf<S>& args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(memory);
  start_cta<S>(args, shared);

  const int group = own_warpgroup();
  constexpr int kMergingThreads = (S::kMergers == Mergers::kScoreAndValueWarps ? 2 : 1) * S::kValueThreads;
  const auto merge = [&](int thread, auto&& await) {
    constexpr int kRowsEach = S::kRows * S::kValueThreads / kMergingThreads;
    shared.agenda.template merge_all<kMergingThreads, S::kVDim / kPanelColumns, kRowsEach>(
        static_cast<const typename S::Args&>(args), thread, {S::Cache::kFormat, scale_of_tiles<S>(args)},
        await);
  };
  // A role that does not merge returns, or the compiler would fit the merge into its registers.
  if (group == 0) {
    ptx::set_registers<S::kLoadRegisters, S::kLaunchRegisters>();
    std::conditional_t<S::kListed, ListLoadWarps<S>, LoadWarps<S>>(args, shared, threadIdx.x).run();
    ptx::wait_for_copies();
    if constexpr (S::kMergers == Mergers::kScoreAndValueWarps) return;
  } else if (group <= S::kScoreThreads / kGroupThreads) {
    ptx::set_registers<S::kScoreRegisters, S::kLaunchRegisters>();
    Score(args, shared, threadIdx.x - kGroupThreads).run();
  } else {
    ptx::set_registers<S::kValueRegisters, S::kLaunchRegisters>();
    const int thread = threadIdx.x - kGroupThreads - S::kScoreThreads;
    Value(args, shared, thread).run();
    if constexpr (S::kMergers == Mergers::kValueWarps) {
      merge(thread, [] {});
    } else {
      shared.results_out.arrive();
      if constexpr (S::kMergers == Mergers::kFirstFree) return;
    }
  }
  // Polling before this CTA's own result is out would only take bandwidth from the others.
  if constexpr (S::kMergers == Mergers::kFirstFree) {
    const int first = own_warpgroup() * kGroupThreads;
    const int thread = first == 0 ? threadIdx.x + kGroupThreads : threadIdx.x - S::kScoreThreads;
    if ((first == 0 || first == S::kScoreThreads) && thread < S::kValueThreads)
      merge(thread, [&] { shared.results_out.wait(0); });
  } else if constexpr (S::kMergers == Mergers::kScoreAndValueWarps) {
    const int thread = threadIdx.x - (S::kThreads - kMergingThreads);
    if (thread >= 0) merge(thread, [&] { shared.results_out.wait(0); });
  }
}

template <typename S, typename Score, typename Value>
__global__ void __launch_bounds__(S::kThreads, 1) attend(const __grid_constant__ ArgumentsOf<S> args) {
  serve<S, Score, Value>(args);
}

// 16 rows in the threads and registers of a wider form.
template <typename S>
using NarrowShape = Shape<typename S::Engine, typename S::Cache, S::kQkDim, S::kVDim, 16, 64, Layers::kPlain,
                          (S::kScoreThreads > kGroupThreads)>;

// Either form, as the plan has chosen. The `else` comes first in the machine code, and the form that comes
// second is slower: by 1 us if that is the narrow one, but by 2 to 5 us if it is the wide one.
template <typename S, typename Score, typename Value>
__global__ void __launch_bounds__(S::kThreads, 1)
    attend_either(const __grid_constant__ EitherArguments args) {
  using Narrow = NarrowShape<S>;
  static_assert(Narrow::kThreads == S::kThreads && Narrow::kLaunchRegisters == S::kLaunchRegisters);
  if (__any_sync(ptx::kAllLanes, *args.takes_narrow != 0)) {
    if (blockIdx.x < args.narrow.schedule.ctas)
      serve<Narrow, ScoreWarps<Narrow>, ValueWarps<Narrow>>(args.narrow);
  } else if (blockIdx.x < args.wide.schedule.ctas) {
    serve<S, Score, Value>(args.wide);
  }
}

template <typename S,
          typename Score = std::conditional_t<S::kScoresByRow, wide::Fp8ScoreWarps<S>, ScoreWarps<S>>,
          typename Value = ValueWarps<S>>
Variant variant_of() {
  constexpr bool kFast = S::Cache::kKeyType == ptx::Element::kFp8;
  constexpr bool kHalved = S::Engine::kHopper && S::kTokens == 32;
  return {.function = reinterpret_cast<const void*>(attend<S, Score, Value>),
          .path = kFast                ? Path::kHopperFast
                  : S::Engine::kHopper ? Path::kHopper
                                       : Path::kAmpere,
          .kv_format = S::Cache::kFormat,
          .qk_dim = S::kQkDim,
          .v_dim = S::kVDim,
          .rows = S::kRows,
          .threads = S::kThreads,
          .computes_in_bf16 = S::kBf16 || S::kPacked,
          .fixed_bytes = sizeof(typename S::Shared) + S::kSpareTiles * S::Tile::kBytes,
          .stage_bytes = (kHalved ? 2 : 1) * S::Tile::kBytes,
          .spare_tiles = S::kSpareTiles,
          .box_row_bytes = 16 * S::Tile::kPanelChunks,
          .halves_stages = kHalved,
          .reads_lists = S::kListed,
          .has_extras = !kIsPlain<typename S::Args>,
          .least_qk_dim = !S::kMayBeNarrower ? S::kQkDim
                          : S::kListed       ? S::kVDim
                                             : S::kQkDim - kBlock,
          .converts_query = !S::kQueryInRing};
}

template <typename S, typename Score = ScoreWarps<S>, typename Value = ValueWarps<S>>
Variant either_variant_of() {
  Variant variant = variant_of<S, Score, Value>();
  variant.function = reinterpret_cast<const void*>(attend_either<S, Score, Value>);
  variant.narrow_fixed_bytes = sizeof(typename NarrowShape<S>::Shared);
  return variant;
}

// 16-bit caches get their 64 rows from wide/.
template <typename Cache>
std::vector<Variant> hopper_variants() {
  using Engine = ptx::WarpgroupEngine;
  std::vector variants{
      variant_of<Shape<Engine, Cache, 576, 512, 16>>(), variant_of<Shape<Engine, Cache, 576, 512, 32>>(),
      variant_of<Shape<Engine, Cache, 320, 256, 16>>(), variant_of<Shape<Engine, Cache, 320, 256, 32>>()};
  if constexpr (Cache::kBits < 16) variants.push_back(variant_of<Shape<Engine, Cache, 576, 512, 64>>());
  if constexpr (Cache::kKeyType != ptx::Element::kFp8) {
    variants.push_back(either_variant_of<Shape<Engine, Cache, 576, 512, 32>>());
    if constexpr (Cache::kBits < 16)
      variants.push_back(either_variant_of<Shape<Engine, Cache, 576, 512, 64>>());
  }
  return variants;
}

// Two stages of 16-bit tokens fit 99 KiB only at 32 tokens a tile.
template <typename Cache>
std::vector<Variant> ampere_variants() {
  using Engine = ptx::WarpEngine;
  return {variant_of<Shape<Engine, Cache, 576, 512, 16, Cache::kBits == 16 ? 32 : 64, Layers::kWithExtras>>(),
          variant_of<Shape<Engine, Cache, 320, 256, 16, 64, Layers::kWithExtras>>()};
}

template <Layers Served, typename Cache, int QkDim, int... Rows>
void add_hopper_variants(std::vector<Variant>& variants) {
  (variants.push_back(variant_of<Shape<ptx::WarpgroupEngine, Cache, QkDim, 512, Rows, 64, Served>>()), ...);
}

template <typename Cache, int QkDim>
Variant ampere_list_variant() {
  return variant_of<Shape<ptx::WarpEngine, Cache, QkDim, 512, 16, 32, Layers::kSparse>>();
}

}  // namespace mla::fused::latent
