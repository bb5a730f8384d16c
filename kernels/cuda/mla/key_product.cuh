// The product of a tile's keys and the Q in shared memory. It is complete on return.
#pragma once

#include "kernels/cuda/mla/block_pipeline.cuh"
#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent {

template <typename S>
__device__ __forceinline__ auto query_operand(const typename S::Shared& shared, int step) {
  return typename S::Engine::template Operand<S::kRows, ptx::Major::kDepth>(ptx::shared_address(shared.query),
                                                                            step, S::kQueryStride);
}

// For keys that wgmma can read from the tile.
template <typename S, int Groups>
__device__ __forceinline__ void multiply_keys_in_place(float (&scores)[Groups][4],
                                                       const typename S::Shared& shared, uint32_t tile) {
  using Engine = typename S::Engine;
  Engine::begin();
#pragma unroll
  for (int step = 0; step < S::Tile::kRowChunks / 2; ++step) {
    const uint64_t keys = S::Tile::key_descriptor(tile, step);
    const uint64_t query = query_operand<S>(shared, step).descriptor;
    Engine::template multiply_shared<S::Cache::kKeyType, ptx::Major::kDepth>(
        scores, S::kScoresByRow ? query : keys, S::kScoresByRow ? keys : query);
  }
  Engine::commit();
  Engine::template wait<0>();
}

// Some blocks of a warp's 16 tokens. `issued` gets each step, and its decoded keys.
template <typename S, int FirstBlock, int Blocks, typename Issued>
__device__ __forceinline__ void decode_and_multiply_keys(ptx::Accumulator<S::kRows>& scores,
                                                         const typename S::Shared& shared, uint32_t tile,
                                                         int first_token, Issued&& issued) {
  using Engine = typename S::Engine;
  constexpr ptx::Element kType = S::Cache::kKeyType;
  constexpr int kSteps = kType == ptx::Element::kFp8 ? 1 : 2;
  constexpr int kBatch = kSteps == 1 && Blocks % 3 == 0                      ? 3
                         : S::kShortOfRegisters                              ? 1
                         : S::kHelped && S::Tile::kScaled && Blocks % 3 == 0 ? 3
                         : Blocks % 2 == 0                                   ? 2
                                                                             : 1;
  const auto product = [&](auto type, int step, const ptx::Fragment& keys) {
    Engine::template multiply<decltype(type)::kType>(scores, keys, query_operand<S>(shared, step));
    issued(step, keys);
  };
  if constexpr (S::kPacked) {
    S::Cache::template multiply_keys<Engine, typename S::Tile, FirstBlock, Blocks, kBatch>(
        scores, tile, first_token, product);
  } else {
    typename S::Cache::template Keys<typename S::Tile> keys(tile, first_token);
    multiply_blocks<Engine, Blocks, kBatch, kSteps, true>(
        [&](int block) { return keys.read(FirstBlock + block); },
        [&](int block, const ptx::Fragment(&fragments)[kSteps]) {
#pragma unroll
          for (int i = 0; i < kSteps; ++i)
            product(ptx::ElementOf<kType>{}, (FirstBlock + block) * kSteps + i, fragments[i]);
        });
  }
}

}  // namespace mla::fused::latent
