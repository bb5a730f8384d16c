// Which query rows a CTA serves. common/work.cuh finds these by the arguments' type.
#pragma once

#include "kernels/cuda/common/work.cuh"
#include "kernels/cuda/mla/arguments.hpp"

namespace mla::fused::latent {

__device__ __forceinline__ RowTile row_tile_of(const Arguments& args, const Sequence& sequence) {
  const int first = cta_row_tile(args) * args.partials.rows;
  return {first, min(sequence.q_len * args.heads.value - first, args.partials.rows)};
}

// Row r is head r % heads of new token r / heads.
__device__ __forceinline__ QueryRow query_row(const Arguments& args, int row) {
  const int query = args.heads.quotient(row);
  return {query, row - query * args.heads.value};
}

}  // namespace mla::fused::latent
