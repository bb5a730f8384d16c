// Attention in fp64 on the decoded cache. It shares no attention code with the kernels.
#pragma once

#include <functional>

#include "harness/inputs/operands.hpp"

namespace mla {

struct ReferenceSequence {
  int kv_len;
  int q_len;
  std::vector<double> queries;  // [query][head][qk_dim]
  // Called from several threads, and in MLA for K alone.
  std::function<void(Side side, int position, int kv_head, double* row)> read;
  std::vector<float> sinks = {};

  // A query token of a sparse layer is a sequence of its lists' entries, the first cache's first.
  std::vector<int32_t> listed = {};
  int first_list_length = 0;

  std::optional<int> global_len = {};
  BlockLists blocks = {};
  // Of an indexer. Its `read` takes the position of a key.
  std::vector<float> weights = {};
  std::vector<int32_t> pages = {};

  bool skips(ptrdiff_t position) const { return position < std::ssize(listed) && listed[position] < 0; }
};

// A token's score, from the product of Q and its key.
double score_of(const mla_geometry& geometry, double sm_scale, double product);

// The first refers to `data`.
ReferenceSequence reference_sequence(const Case& data, int index);
// A generated sequence, or each new token of a sparse one.
std::vector<ReferenceSequence> reference_sequences(const Problem& problem, uint64_t seed, int index,
                                                   int kv_len, QueryKind kind);
// Those tokens, with the caches stored in `kv_format`.
std::vector<ReferenceSequence> listed_tokens(const Problem& problem, uint64_t seed, int index, int kv_len,
                                             QueryKind kind, int kv_format);

// Appends the sequence's rows, or an indexer's rankings.
void attend_in_fp64(const mla_geometry& geometry, double sm_scale, const ReferenceSequence& sequence,
                    Expected& expected);

Expected expected_of(const Case& data);
Expected expected_of(const Problem& problem, uint64_t seed, const std::vector<int32_t>& sequences,
                     QueryKind kind);

// The relative L2 distance, over the first sequence, between this format's result and that of a bf16 cache.
// `expected` starts with that sequence.
double format_loss(const Problem& problem, uint64_t seed, const Expected& expected);

}  // namespace mla
