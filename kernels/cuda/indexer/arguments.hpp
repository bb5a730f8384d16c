// What the host gives to the indexer's kernels, and their compiled forms.
#pragma once

#include <vector>

#include "kernels/common/indexing.hpp"
#include "kernels/cuda/common/path.hpp"

namespace mla::gpu_indexer {

inline constexpr int kKeyBytes = 128;
inline constexpr int kScoringThreads = 256;
inline constexpr int kChoosingThreads = 1024;
inline constexpr int kThreadGrades = 16;

// Grades are read four at once, so rows and their parts begin at multiples of that.
inline constexpr int kVectorGrades = 4;

// A part has at least what a CTA holds in registers. The last round takes longer than that much more.
MLA_PORTABLE int choosers_for(int keys, int topk, int most_parts) {
  constexpr int kLeastPartKeys = kChoosingThreads * kThreadGrades;
  return keys < 3 * kLeastPartKeys ? 1 : parts_for(keys, topk, most_parts, kLeastPartKeys);
}

struct Arguments {
  mla_geometry geometry;
  mla_sequences sequences;
  mla_tensors tensors;
  int32_t scales_offset;  // in a page
  Divisor page_size;
  int32_t batch;
  int32_t q_len;
  int32_t head_tiles;    // products for one new token
  int32_t task_queries;  // the new tokens that share a read of the keys
  Divisor tasks;         // CTAs for each stretch of the keys
  int32_t lanes;
  int32_t min_chunk;
  int32_t most_parts;  // 0 if the scoring kernel chooses too
  int32_t* arrivals;   // zeros between runs: one for each row, or for each sequence and task
  GradeRows keys;
  GradeRows finalists;          // the topk of each part, end to end
  int32_t* finalist_positions;  // with their stride
};

struct Scorer {
  const void* function;
  fused::Path path;
  int heads;  // of one product
  int fixed_bytes;
  int product_bytes;
};

// Each has the fewest heads first.
std::vector<Scorer> ampere_scorers();
std::vector<Scorer> hopper_scorers();
std::vector<Scorer> hopper_fast_scorers();

const void* choosing_kernel();

}  // namespace mla::gpu_indexer
