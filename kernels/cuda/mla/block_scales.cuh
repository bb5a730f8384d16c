#pragma once

#include "kernels/cuda/mla/tile.cuh"

namespace mla::fused::latent {

// Half of a token's mxfp4 scales on their way into a tile. Two neighbouring lanes share a token. The bytes
// are read one by one, since their rows have no alignment.
template <typename Tile>
class BlockScales {
  static constexpr int kBlocks = Tile::kRowChunks;
  static constexpr int kEach = kBlocks / 2;

 public:
  // The row may lack the last block.
  __device__ void read(const uint8_t* row, int blocks) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      bytes_[i] = row[i + 1 < kEach ? first_block() + i : min(first_block() + i, blocks - 1)];
  }

  __device__ void store(uint32_t tile, int token) const {
    uint32_t largest = 0;
#pragma unroll
    for (const uint32_t byte : bytes_) largest = max(largest, byte);
    largest = max(largest, __shfl_xor_sync(ptx::kAllLanes, largest, 1));
    const uint32_t bias = (254 - largest) * 128;
    const uint32_t address = tile + Tile::block_scale_offset(token, first_block());
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      ptx::shared_at<uint16_t>(address + i * Tile::kScaleRowBytes) = bytes_[i] * 128 + bias;
    if (first_block() != 0) return;
    ptx::shared_at<uint32_t>(tile + Tile::token_scale_offset(token)) =
        largest == Mxfp4::kNanScale ? kQuietNanBits : (max(largest, 1U) - 1) << 23;
  }

 private:
  __device__ static int first_block() { return threadIdx.x % 2 * kEach; }

  uint32_t bytes_[kEach];
};

}  // namespace mla::fused::latent
