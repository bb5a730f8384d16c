// A tile of listed rows, and how the roles learn what it holds.
#pragma once

#include <cfloat>

#include "kernels/cuda/mla/tile.cuh"

namespace mla::fused::latent {

template <mla_kv_format Format, int QkDim>
inline constexpr int kListedRowChunks = (format_of(Format).scaling == Scaling::kPacked
                                             ? packing_of(Format).row_bytes
                                             : QkDim * format_of(Format).key_bits / 8) /
                                        16;

// An odd number of chunks apart, rows give ldmatrix no bank conflict. The scales of fp8_dsv4 fill the gap.
template <mla_kv_format Format, int Tokens, int QkDim>
using ListTile = WholeRows<format_of(Format).key_bits, Tokens, kListedRowChunks<Format, QkDim>,
                           kListedRowChunks<Format, QkDim> | 1>;

// Only the load warps read the lists. They leave out a tile with no entry, and end each segment with one.
struct TileNote {
  uint64_t present;  // a bit for each row
  float share;       // fp8: its cache's scale, over the larger of the two
};

// Returns the next tile's rows, or passes the end of the segment and returns none.
template <typename Shared>
__device__ __forceinline__ uint64_t await_listed_tile(Shared& shared, ptx::PhaseBarrier* full,
                                                      ptx::PhaseBarrier* done, ptx::RingCursor& stage,
                                                      int stages) {
  full[stage.index].wait(stage.parity);
  const uint64_t present = shared.notes[stage.index].present;
  // The vote tells the compiler that a warp takes one branch, which wgmma needs.
  if (__any_sync(ptx::kAllLanes, present != 0)) return present;
  done[stage.index].arrive();
  stage.advance(stages);
  return 0;
}

// Of a call whose two fp8 caches may differ in it.
__device__ __forceinline__ float larger_cache_scale(const mla_tensors& tensors) {
  const auto size_of = [](const void* scale) {
    return scale == nullptr ? 0 : fabsf(*static_cast<const float*>(scale));
  };
  return fmaxf(fmaxf(size_of(tensors.k_scale.data), size_of(tensors.k2_scale)), FLT_MIN);
}

}  // namespace mla::fused::latent
