// Which query rows a CTA and a warp serve.
//
// A KV head's row i is query head i % group of new token i / group. A CTA's rows take its KV heads in turn,
// so that those which a short q_len leaves out come last.
#pragma once

#include "kernels/cuda/common/work.cuh"
#include "kernels/cuda/gqa/arguments.hpp"

namespace mla::gqa {

using fused::QueryRow;
using fused::RowTile;

__device__ __forceinline__ int first_kv_head(const Arguments& args) {
  return args.head_tiles.quotient(fused::cta_row_tile(args)) << args.layout.heads_log2;
}

__device__ __forceinline__ int first_row(const Arguments& args) {
  const int tile = fused::cta_row_tile(args);
  return (tile - args.head_tiles.quotient(tile) * args.head_tiles.value) * args.partials.rows;
}

__device__ __forceinline__ RowTile row_tile_of(const Arguments& args, const Sequence& sequence) {
  const int all_rows = sequence.q_len * args.group.value << args.layout.heads_log2;
  return {first_row(args), min(all_rows - first_row(args), args.partials.rows)};
}

__device__ __forceinline__ QueryRow query_row(const Arguments& args, int row) {
  const int of_head = row >> args.layout.heads_log2;
  const int kv_head = first_kv_head(args) + row - (of_head << args.layout.heads_log2);
  const int query = args.group.quotient(of_head);
  return {query, (kv_head - query) * args.group.value + of_head};
}

template <typename Args>
__device__ __forceinline__ bool has_head_scales(const Args& args) {
  return !fused::kIsPlain<Args> && args.extras.head_scales;
}

template <typename Args>
__device__ __forceinline__ float value_scale_of(const Args& args, fused::MergedCache cache, int head) {
  if (cache.format != MLA_KV_FP8 || !has_head_scales(args)) return cache.scale;
  return static_cast<const float*>(args.tensors.v_scale.data)[args.group.quotient(head)];
}

struct WarpPlace {
  int warp;
  int teammate;
  int group;
  int head;

  __device__ WarpPlace(const Layout& layout, int thread)
      : warp(thread / 32),
        teammate(warp & ((1 << layout.team_log2) - 1)),
        group(warp >> layout.team_log2 & ((1 << layout.groups_log2) - 1)),
        head(warp >> (layout.team_log2 + layout.groups_log2)) {}

  // One of this warp's eight rows, counted within the CTA's.
  __device__ int cta_row(const Layout& layout, int own_row) const {
    return ((group * kWarpRows + own_row) << layout.heads_log2) + head;
  }
};

}  // namespace mla::gqa
