// The CPU kernels' inner loops, on the widest vectors that the processor has.
#pragma once

#include <span>

#include "kernels/formats/row_format.hpp"

namespace mla::cpu {

// Query rows are worked on in blocks, which lie along the vectors' lanes.
inline constexpr int kBlockRows = 16;
// Token counts given to `score_tokens` are multiples of this.
inline constexpr int kTokenGroup = 8;

// Cache lines that are read next. A product fetches them a few at a time between its multiplications, since a
// burst of misses would stall it.
using Lines = std::span<const uint8_t* const>;

inline void fetch_line(const uint8_t* line) {
  __builtin_prefetch(line, 0, 2);
  asm volatile("");  // GCC drops calls to a function that only prefetches
}

// The instruction set in use.
const char* vector_target();

// One cache row as floats, before any per-tensor scale.
void decode_row(const RowFormat& format, const uint8_t* row, const uint8_t* row_scales, float* values);

// scores[token][row] = keys[token][:] . queries[:][row]
void score_tokens(const float* keys, int tokens, int dim, const float* queries, float* scores, Lines ahead);

// One step of an online softmax: turns scores[token][row] into weights, and updates each row's peak and
// total. Returns whether any of `rescales`, the factors for the sums so far, is not 1.
bool soften_scores(float* scores, int tokens, float* peaks, float* totals, float* rescales);

// sums[row][:v_dim] += weights[:][row] . values[:][:v_dim], for the first `rows` rows, rounded up to 4.
void add_values(const float* weights, const float* values, int tokens, int stride, int v_dim, int rows,
                float* sums, Lines ahead);

// logits[token] += weights[:] . relu(scores[token][:])
void add_rectified(const float* scores, int tokens, const float* weights, float* logits);

// values[i] = exp(values[i] - peak); returns their sum.
float exponentiate(float* values, int count, float peak);

}  // namespace mla::cpu
