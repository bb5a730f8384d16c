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

__device__ __forceinline__ float value_scale_of(const Arguments& /*args*/, MergedCache cache, int /*head*/) {
  return cache.scale;
}

// The tokens of a segment that a query row sees.
struct TokenSpan {
  uint32_t first;
  uint32_t count;

  // Padding sees what the last row does.
  template <typename Args>
  __device__ static TokenSpan of(const Args& args, const Segment& segment, RowTile rows, int row) {
    const int query = query_row(args, rows.first + min(row, rows.count - 1)).query;
    const Seen seen = seen_by(args, segment.sequence, query);
    return {static_cast<uint32_t>(seen.begin),
            static_cast<uint32_t>(max(min(seen.end, segment.token_end) - seen.begin, 0))};
  }
};

// Both ends of a span rise with its row. The shuffles tell the compiler that a warp branches on them as one.
template <int Rows>
__device__ __forceinline__ Seen seen_by_all(const TokenSpan (&spans)[Rows]) {
  return {__shfl_sync(ptx::kAllLanes, static_cast<int>(spans[Rows - 1].first), 0),
          __shfl_sync(ptx::kAllLanes, static_cast<int>(spans[0].first + spans[0].count), 0)};
}

}  // namespace mla::fused::latent
