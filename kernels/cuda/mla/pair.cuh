// The load warps of two CTAs that read the same tiles for different query rows. Each copies half of a tile to
// both, which halves what L2 must deliver.
#pragma once

#include "kernels/cuda/mla/rows.cuh"

namespace mla::fused::latent {

class Pair {
 public:
  static constexpr int kArrivals = 8;  // the load warps of both

  // Once only one has rows in a segment, their rings are out of step, and each copies for itself.
  __device__ void preview(const Arguments& args, const Segment& segment) {
    const int rows =
        segment.sequence.q_len * args.heads.value - cta_row_tile(args) / 2 * 2 * args.partials.rows;
    if (segment.exists() && rows > 0 && rows <= args.partials.rows) state_ |= kApart;
  }

  __device__ bool is_in_step(const Arguments& args) const { return args.paired && (state_ & kApart) == 0; }
  __device__ static bool has_turn() { return (threadIdx.x / 32 + blockIdx.x) % 2 == 0; }

  // By each warp whose own stage is free. Returns when the other's is too.
  __device__ void meet(ptx::PhaseBarrier& ready) {
    __syncwarp();
    if (threadIdx.x % 32 < 2) ready.arrive_at(threadIdx.x % 32);
    ready.wait(state_ & kParity);
    state_ ^= kParity;
  }

 private:
  static constexpr uint32_t kParity = 1;
  static constexpr uint32_t kApart = 2;

  uint32_t state_ = 0;
};

}  // namespace mla::fused::latent
