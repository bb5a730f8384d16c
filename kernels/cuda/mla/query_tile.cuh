// For a form whose Q comes through the ring, like tiles.
#pragma once

#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent {

// By the load warps: as many rows as a tile has tokens, into a stage that is free.
template <typename S>
__device__ __forceinline__ void copy_query_tile(const typename S::Args& args, uint32_t tile, int q_begin,
                                                RowTile rows, int first_row, uint64_t policy) {
  using Tile = typename S::Tile;
  constexpr int kRowLanes = 8;
  const uint32_t thread = ptx::unhoisted(threadIdx.x);
  const int lane = thread % kRowLanes;
#pragma unroll 1
  for (int row = first_row + thread / kRowLanes; row < first_row + S::kTokens;
       row += kGroupThreads / kRowLanes) {
    const QueryRow place = query_row(args, rows.first + min(row, rows.count - 1));
    const auto source = [&](int column) {
      return query_address(args.tensors, S::kVDim, q_begin + place.query, place.head, column) + 8 * lane;
    };
    const uint32_t destination = tile + Tile::chunk_offset(row - first_row, lane);
    const uint16_t* latent = source(0);
#pragma unroll
    for (int column = 0; column < S::kQkDim; column += kPanelColumns) {
      ptx::copy_16_async(Tile::advance(destination, 0, column / 8),
                         column < S::kVDim ? latent + column : source(column),
                         row < rows.count && has_column<S>(args, column, 8 * lane) ? 16 : 0, policy);
    }
  }
}

}  // namespace mla::fused::latent
