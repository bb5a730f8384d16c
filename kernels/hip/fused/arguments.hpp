// What the host gives to the attention kernel, the merge and the planners.
#pragma once

#include "kernels/common/indexing.hpp"
#include "kernels/common/token_lists.hpp"
#include "kernels/common/work_plan.hpp"

namespace mla::hip {

// Results of splits, for each slot and then each (new token, head). Sums are weighted by 2^(score - peak).
struct Partials {
  struct alignas(8) Weight {
    float peak;
    float total;
  };
  float* sums;
  Weight* weights;
  int32_t rows;  // q_len x heads
};

// A sparse layer's query token is a sequence whose positions are the entries of its lists. The second list
// begins at a multiple of this, as every split does, so that a tile has rows of one cache.
inline constexpr int kListTile = 32;

struct ListLengths {
  int32_t first;
  int32_t second;

  MLA_PORTABLE int second_begin() const { return round_up(first, kListTile); }
  MLA_PORTABLE Sequence as_sequence(int token) const { return {token, second_begin() + second, token, 1}; }
};

// The host cannot check a length that is on the card.
MLA_PORTABLE int within_width(const mla_lists& lists, int length) {
  return lesser(greater(length, 0), lists.width);
}

struct ListArguments {
  ListedCache caches[2];  // An absent one has lists of no width.
  Divisor page_sizes[2];
  // Even splits need no plan, and leave each token's first split for the merge. Otherwise `firsts` is null.
  Divisor tile;
  Divisor splits;
  Segment* firsts;
};

// Each new token has its own lists of blocks, so it shares no row tile with another.
struct BlockArguments {
  Divisor block_tokens;
  Divisor query_tiles;  // the row tiles of one new token and KV head
};

// A lane of the plan has one workgroup for each task: a KV head and a tile of the query rows that read it.
struct AttentionArguments {
  mla_geometry geometry;
  mla_sequences sequences;
  mla_tensors tensors;
  const Segment* plan;
  Partials partials;
  Divisor page_size;
  Divisor group_heads;  // heads / kv_heads
  Divisor row_tiles;
  Divisor tasks;  // kv_heads x row_tiles
  Divisor xcds;
  int32_t groups;
  int32_t q_len;
  ListArguments lists;
  BlockArguments blocks;
};

struct MergeArguments {
  mla_geometry geometry;
  mla_sequences sequences;
  mla_rows out;
  float* lse;
  const float* sinks;
  const Segment* firsts;  // each sequence's first split
  Partials partials;
  int32_t column_lanes;  // 64, or 16 so that a wave reads four splits at once
  int32_t panels;        // of 4 x column_lanes columns
  int32_t items;         // batch x rows x panels, one for each wave
  int32_t q_len;
  bool is_sparse;
};

// A plan counts from the first token that some query sees, so its shape needs no window.
struct PlanArguments {
  PlanShape shape;
  mla_geometry geometry;
  mla_sequences sequences;
  Divisor splits;  // of an even plan
  Segment* plan;
  Segment* firsts;
  bool is_sparse;
  mla_lists lists[2];  // of which only the lengths are read
};

// Hardware deals workgroups to the XCDs in turn. This gives each XCD, and so each L2, consecutive work.
MLA_PORTABLE int remap_to_xcds(int group, int groups, const Divisor& xcds) {
  const int round = xcds.quotient(group);
  const int xcd = group - round * xcds.value;
  const int share = xcds.quotient(groups);
  return xcd * share + lesser(xcd, groups - share * xcds.value) + round;
}

}  // namespace mla::hip
