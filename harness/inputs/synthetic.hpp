// The host's side of a generated problem.
#pragma once

#include "harness/inputs/generator.hpp"
#include "spec/problem.hpp"

namespace mla {

const std::vector<float>& normal_quantiles();

// It reads normal_quantiles(); a device needs its own copy of those.
Generator make_generator(const Problem& problem, uint64_t seed);

// For each head, near the log-sum-exp of its longest rows, where it matters. Empty without `sinks`.
std::vector<float> sink_logits(const Problem& problem);

// [query][head] of one sequence of an indexer. They have both signs, and the scale of Q.
std::vector<float> indexer_weights(const Problem& problem, int sequence);

// Every sequence's pages in shuffled order, with -1 in unused entries and page 0 left to hold NaN.
struct PageTable {
  int64_t width;
  int64_t pages;
  std::vector<int32_t> entries;
};

int64_t pages_needed(const std::vector<int32_t>& kv_lens, int page_size);
PageTable shuffle_pages(const std::vector<int32_t>& kv_lens, int page_size, uint64_t seed);
// Of a problem that has a block table.
std::vector<int32_t> stored_lengths(const Problem& problem);
PageTable page_table_of(const Problem& problem);

// The sequences to check against the reference, in order: all of a small problem, and of a large one the
// first, the last, the longest and a seeded few.
inline constexpr size_t kMostSampled = 64;
std::vector<int32_t> sample_sequences(const Problem& problem, uint64_t seed, size_t most = kMostSampled);

}  // namespace mla
