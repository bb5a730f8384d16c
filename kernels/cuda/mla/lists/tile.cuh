// A tile of listed rows, and how the roles learn what it holds.
#pragma once

#include <cfloat>

#include "kernels/cuda/mla/tile.cuh"

namespace mla::fused::latent {

// Whole rows one after another, so that one copy brings a row. An odd number of chunks apart, they give
// ldmatrix no bank conflict. The scales of fp8_dsv4 fill the gap. It has TileLayout's interface.
template <mla_kv_format Format, int Tokens, int QkDim>
struct ListTile {
  static constexpr int kBits = format_of(Format).key_bits;
  static constexpr int kTokens = Tokens;
  static constexpr bool kScaled = false;
  static constexpr int kRowChunks =
      (format_of(Format).scaling == Scaling::kPacked ? packing_of(Format).row_bytes : QkDim * kBits / 8) / 16;
  static constexpr int kStride = (kRowChunks | 1) * 16;
  static constexpr int kBytes = Tokens * kStride;

  __device__ static uint32_t chunk_offset(uint32_t token, uint32_t chunk) {
    return token * kStride + chunk * 16;
  }

  __device__ static uint32_t advance(uint32_t address, int tokens, int chunks) {
    return address + chunk_offset(tokens, chunks);
  }

  __device__ static uint32_t key_lane_offset(int first_token) {
    const uint32_t lane = threadIdx.x % 32;
    return chunk_offset(first_token + lane % 16, lane / 16);
  }

  __device__ static uint32_t value_lane_offset(int panel) {
    const uint32_t lane = threadIdx.x % 32;
    return chunk_offset(lane % 8 + lane / 16 * 8, panel * (kBits / 2) + lane / 8 % 2);
  }
};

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
