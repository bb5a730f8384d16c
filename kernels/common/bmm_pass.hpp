// What the stages of a GPU's `bmm` work on. Everything is dense, padded with zeros, and in Q's type or fp32.
#pragma once

#include "kernels/common/paging.hpp"

namespace mla {

inline constexpr float kPeakWeight = 32768;  // keeps small weights above fp16's underflow

// A run of sequences that is computed together. Each has a matrix for every KV head.
struct Pass {
  mla_geometry geometry;
  mla_sequences sequences;
  mla_tensors tensors;
  int q_len;
  int rows;    // query heads of a KV head x q_len
  int tokens;  // the capacity, rounded up
  int first_sequence;
  int count;

  uint16_t* queries;  // [matrices, rows, qk_dim]
  uint16_t* keys;     // [matrices, tokens, qk_dim], before the scale of the tensor or the token
  uint16_t* values;   // [matrices, tokens, v_dim]; null for MLA, where they are part of the keys
  float* scores;      // [matrices, rows, tokens]
  uint16_t* weights;  // [matrices, rows, tokens]
  float* norms;       // [matrices, rows], with which the scatter turns sums into results
  float* sums;        // [matrices, rows, v_dim]

  MLA_PORTABLE int matrices() const { return count * geometry.kv_heads; }

  MLA_PORTABLE Sequence sequence_of(int matrix) const {
    return read_sequence(sequences, geometry.page_size, q_len, first_sequence + matrix / geometry.kv_heads);
  }

  // Other tokens' slots may hold NaN, or have no page.
  MLA_PORTABLE bool is_seen(const Sequence& sequence, int token) const {
    return sequence.q_len > 0 && token < sequence.kv_len &&
           token >= first_visible(sequence.position_of(0), geometry.window);
  }
};

// One of the matrices x rows of a pass.
struct PassRow {
  Sequence sequence;
  int query;
  int head;

  MLA_PORTABLE PassRow(const Pass& pass, int index)
      : sequence(pass.sequence_of(index / pass.rows)),
        query(index % pass.rows / group_size(pass.geometry)),
        head(index / pass.rows % pass.geometry.kv_heads * group_size(pass.geometry) +
             index % group_size(pass.geometry)) {}

  MLA_PORTABLE bool exists() const { return query < sequence.q_len; }
  MLA_PORTABLE int64_t token() const { return sequence.q_begin + query; }
};

// `count` row-major products in fp32: result[m, n] = a[m, k] x b, where b is [n, k] if `transpose_b`, else
// [k, n]. A and the result are dense.
struct Gemm {
  mla_dtype dtype;
  int m;
  int n;
  int k;
  int count;
  const uint16_t* a;
  const uint16_t* b;
  int b_row_stride;
  int64_t b_matrix_stride;
  bool transpose_b;
  float* result;
};

}  // namespace mla
