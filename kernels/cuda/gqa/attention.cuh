// The fused GQA kernel behind `splitk`, `persistent` and `verify`, on Hopper and on Ampere.
//
// As in the MLA kernel, tokens are the rows of both products and the cache is decoded in registers. A group
// has few query rows, though, so one warp can do all of attention for eight of them, and no warp waits for
// another within a segment. A CTA has two roles, joined by a ring of tiles:
//
//   load warps (4)            copy K and V for one or several neighbouring KV heads, and arrange the merge
//   compute warps (4 or 8)    each take one KV head, eight of its query rows, and some of the tokens
//
// The load warps and the first four compute warps then merge the splits, as fused/merge.cuh describes.
#pragma once

#include "kernels/cuda/gqa/compute_warps.cuh"
#include "kernels/cuda/gqa/load_warps.cuh"

namespace mla::gqa {

template <typename S>
__global__ void __launch_bounds__(S::kThreadBound, 1) attend(const __grid_constant__ typename S::Args args) {
  extern __shared__ __align__(128) uint8_t memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x == kLoadThreads) shared.init_barriers(blockDim.x - kLoadThreads);
  __syncwarp();

  if (threadIdx.x < kLoadThreads) {
    LoadWarps<S>(args, shared, threadIdx.x).run();
    ptx::wait_for_copies();
  } else {
    ComputeWarp<S>(args, shared, threadIdx.x - kLoadThreads).run();
    shared.results_out.arrive();
  }
  // Polling before this CTA's own result is out would only take bandwidth from the others.
  if (threadIdx.x < fused::kMergeThreads) {
    shared.agenda.merge_all<fused::kMergeThreads, S::kPanels, 64>(
        args, ptx::unhoisted(threadIdx.x),
        {S::Cache::kFormat, tensor_scale_of(S::Cache::kFormat, args.tensors.v_scale)},
        [&] { shared.results_out.wait(0); });
  }
}

template <typename S>
Variant variant_of() {
  return {.function = reinterpret_cast<const void*>(attend<S>),
          .path = S::kHopper ? Path::kHopper : Path::kAmpere,
          .kv_format = S::Cache::kFormat,
          .qk_dim = S::kQkDim,
          .v_dim = S::kVDim,
          .reads_blocks = S::kReadsBlocks,
          .has_extras = !fused::kIsPlain<typename S::Args>,
          .most_warps = S::kMostWarps,
          .thread_bound = S::kThreadBound,
          .fixed_bytes = sizeof(Shared),
          .warp_bytes = kWarpRows * S::kResultStride,
          .tile_row_bytes = S::kTileRowBytes};
}

// On Hopper these are for the usual layers, and the sm_80 path takes any.
template <Path ThePath, typename... Caches>
std::vector<Variant> variants_of() {
  constexpr Layers kServed = ThePath == Path::kHopper ? Layers::kPlain : Layers::kWithExtras;
  std::vector variants{variant_of<Shape<ThePath, Caches, kServed, 64>>()...,
                       variant_of<Shape<ThePath, Caches, kServed, 128>>()...,
                       variant_of<Shape<ThePath, Caches, kServed, 256>>()...,
                       variant_of<Shape<ThePath, Caches, kServed, 512>>()...};
  const auto add_for_blocks = [&]<typename Cache>() {
    if constexpr (!Cache::kTokenScales)
      variants.push_back(variant_of<Shape<ThePath, Cache, Layers::kBlocks, 128>>());
  };
  (add_for_blocks.template operator()<Caches>(), ...);
  return variants;
}

}  // namespace mla::gqa
