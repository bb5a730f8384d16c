#pragma once

#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/mla/arguments.hpp"

namespace mla::fused::latent {

// Cache rows in shared memory, still encoded: panels of 64 columns, in TMA's swizzle for a panel's width, so
// that ldmatrix meets no bank conflict. A chunk is 16 bytes of a row.
template <int Bits, int Tokens, int QkDim>
struct TileLayout {
  static constexpr int kBits = Bits;
  static constexpr int kTokens = Tokens;
  static constexpr int kPanels = ceil_div(QkDim, kPanelColumns);
  static constexpr int kPanelChunks = Bits / 2;
  static constexpr int kRowChunks = QkDim * Bits / 128;
  static constexpr int kPanelBytes = Tokens * kPanelChunks * 16;
  static constexpr int kValueBytes = kPanels * kPanelBytes;

  // Scales follow the values. With m a token's largest scale byte, a block's byte b is kept as the bf16
  // 2^(b - m + 127), and the token has the float 2^(m - 128), which the score warps apply.
  static constexpr bool kScaled = Bits == 4;
  static constexpr int kScaleRowBytes = 2 * Tokens + 16;  // padded against bank conflicts
  static constexpr int kTokenScalesOffset = kValueBytes + QkDim / kBlock * kScaleRowBytes;
  static constexpr int kBytes = round_up(kScaled ? kTokenScalesOffset + 4 * Tokens : kValueBytes, 1024);

  __device__ static uint32_t chunk_offset(uint32_t token, uint32_t chunk) {
    const uint32_t swizzle = token * kPanelChunks / 8 % kPanelChunks;
    return chunk / kPanelChunks * kPanelBytes +
           (token * kPanelChunks + ((chunk % kPanelChunks) ^ swizzle)) * 16;
  }

  // From the address of one chunk to that of the chunk `chunks` further, where the two numbers share no bit.
  __device__ static uint32_t advance(uint32_t address, int tokens, int chunks) {
    return (address ^ (chunks % kPanelChunks * 16)) + chunks / kPanelChunks * kPanelBytes +
           tokens * kPanelChunks * 16;
  }

  __device__ static constexpr uint32_t block_scale_offset(uint32_t token, uint32_t block) {
    return kValueBytes + block * kScaleRowBytes + 2 * token;
  }

  __device__ static uint32_t token_scale_offset(int token) { return kTokenScalesOffset + 4 * token; }

  // For wgmma: 32 bytes of each token.
  __device__ static uint64_t key_descriptor(uint32_t tile, int step) {
    static_assert(Bits >= 8);
    constexpr int kSteps = kPanelChunks / 2;
    return ptx::further(ptx::matrix_descriptor(tile, 16, 128 * kPanelChunks,
                                               Bits == 16 ? ptx::Swizzle::k128Bytes : ptx::Swizzle::k64Bytes),
                        step / kSteps * kPanelBytes + step % kSteps * 32);
  }

  // What a lane gives ldmatrix to read two chunks of 16 tokens, as keys or as values.
  __device__ static uint32_t key_lane_offset(int first_token) {
    const uint32_t lane = threadIdx.x % 32;
    return chunk_offset(first_token + lane % 16, lane / 16);
  }

  __device__ static uint32_t value_lane_offset(int panel) {
    const uint32_t lane = threadIdx.x % 32;
    return panel * kPanelBytes + chunk_offset(lane % 8 + lane / 16 * 8, lane / 8 % 2);
  }
};

// Rows one after another, with TileLayout's interface. They are a single panel, so one copy brings a row, or
// as many as a TMA box has.
template <int Bits, int Tokens, int RowChunks, int StrideChunks = RowChunks>
struct WholeRows {
  static constexpr int kBits = Bits;
  static constexpr int kTokens = Tokens;
  static constexpr bool kScaled = false;
  static constexpr int kRowChunks = RowChunks;
  static constexpr int kStride = 16 * StrideChunks;
  static constexpr int kBytes = Tokens * kStride;
  static constexpr int kPanels = 1;
  static constexpr int kPanelChunks = StrideChunks;
  static constexpr int kPanelBytes = kBytes;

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

}  // namespace mla::fused::latent
