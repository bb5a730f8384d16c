// What the host gives to the indexer's kernels.
#pragma once

#include "kernels/hip/fused/arguments.hpp"

namespace mla::hip {

// The heads that a workgroup holds in LDS, in tiles of 16. A new token takes whole tiles.
inline constexpr int kMostHeadTiles = 16;

// A lane reads this many neighbouring logits at once, so rows and their parts begin at multiples of it.
inline constexpr int kLaneLogits = 16;

// Rows are those of batch x q_len new tokens. A logit is kept as its grade, an integer with the same order.
struct GradeRows {
  uint32_t* grades;
  int64_t stride;

  MLA_PORTABLE uint32_t* of(int64_t row) const { return grades + row * stride; }
};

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

// The workgroups that share the choice among `keys`. One more then chooses among their finalists, so it pays
// only while those are no more than a part's keys.
MLA_PORTABLE int parts_for(int keys, int topk, int most_parts) {
  constexpr int kLeastPartKeys = 2048;
  int parts = 1;
  while (parts < most_parts && (parts + 1) * greater((parts + 1) * topk, kLeastPartKeys) <= keys) ++parts;
  return parts;
}

}  // namespace mla::hip
