// What the host gives to the GQA kernel.
#pragma once

#include "kernels/cuda/common/schedule.hpp"

namespace mla::gqa {

inline constexpr int kLoadThreads = 128;
inline constexpr int kMostComputeWarps = 8;
inline constexpr int kWarpRows = 8;      // query rows of a compute warp
inline constexpr int kSliceTokens = 16;  // tokens of one product
inline constexpr int kMostTileRows = kLoadThreads;

// How a CTA is divided. Its compute warps are KV heads x row groups x teammates, and a tile has a row of K
// and of V for each of its heads and tokens.
struct Layout {
  int32_t heads_log2;
  int32_t groups_log2;
  int32_t team_log2;  // Teammates have the same query rows, and share a tile's slices of tokens.
  int32_t tokens_log2;

  MLA_PORTABLE int warps() const { return 1 << (heads_log2 + groups_log2 + team_log2); }
  MLA_PORTABLE int tile_rows() const { return 1 << (heads_log2 + tokens_log2); }
};

struct BlockArguments {
  Divisor tokens;   // of a block
  Divisor queries;  // of a sequence, at most
  int64_t list_stride_bytes;
};

// The schedule's row tiles are the runs of KV heads, each with `head_tiles` tiles of a head's query rows.
struct Arguments {
  mla_sequences sequences;
  mla_tensors tensors;
  fused::Schedule schedule;
  fused::Partials partials;
  uint32_t* queues;  // a counter for each row tile; null where each CTA has one lane
  int32_t lanes;
  int32_t starting_lanes;
  Layout layout;
  Divisor page_size;
  Divisor heads;
  Divisor group;  // query heads of a KV head
  Divisor head_tiles;
  int32_t batch;
  int32_t q_len;
  int32_t window;
  float soft_cap;
  int32_t q_is_bf16;  // once it has been read, and so is the output
  int32_t kv_format;
  int32_t stages;
  int32_t prefetch;
  fused::Extras extras;
  BlockArguments blocks;
};

}  // namespace mla::gqa
