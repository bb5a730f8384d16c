// Where the rows of K, or of V, lie in a stage.
//
// The 16-byte chunks of a row change places within each line of 128 bytes, so that ldmatrix meets no bank
// conflict. Padding would do that too, but cp.async is 8% slower on an H200 if a line of memory lands in two
// lines of shared memory.
#pragma once

#include "kernels/cuda/gqa/arguments.hpp"

namespace mla::gqa {

template <int RowBytes>
struct TileRows {
  static constexpr uint32_t kLineBytes = lesser(RowBytes & -RowBytes, 128);  // of one row

  uint32_t start;

  // `first` is a multiple of 8.
  __device__ uint32_t from(uint32_t first) const { return start + first * RowBytes; }

  // Where a row's first chunk is, from the start or from any eighth row.
  __device__ static uint32_t offset_of(uint32_t row) {
    return row * RowBytes + (row * kLineBytes / 8 & (kLineBytes - 16));
  }

  // The chunk `bytes` further on in the row. They share no bit with how far on `chunk` is.
  __device__ static uint32_t further(uint32_t chunk, uint32_t bytes) {
    return (chunk ^ bytes % kLineBytes) + bytes / kLineBytes * kLineBytes;
  }
};

}  // namespace mla::gqa
