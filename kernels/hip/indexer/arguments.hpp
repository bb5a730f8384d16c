// What the host gives to the indexer's kernels.
#pragma once

#include "kernels/hip/fused/arguments.hpp"

namespace mla::hip {

// The heads that a workgroup holds in LDS, in tiles of 16. A new token takes whole tiles.
inline constexpr int kMostHeadTiles = 16;

// A lane reads this many neighbouring logits at once, so rows and their parts begin at multiples of it.
inline constexpr int kLaneLogits = 16;

inline constexpr int kLeastPartKeys = 2048;

struct IndexerArguments {
  mla_geometry geometry;
  mla_sequences sequences;
  mla_tensors tensors;
  mla_pages key_scales;
  const Segment* plan;
  Divisor page_size;
  Divisor xcds;
  int32_t q_len;
  int32_t rows;          // batch x q_len
  int32_t head_tiles;    // of one new token
  int32_t task_queries;  // the new tokens that share a read of the keys
  Divisor tasks;         // workgroups for each lane of the plan
  int32_t scoring_groups;
  int32_t most_parts;
  GradeRows keys;
  GradeRows finalists;          // the topk of each part, end to end
  int32_t* finalist_positions;  // with their stride
};

}  // namespace mla::hip
