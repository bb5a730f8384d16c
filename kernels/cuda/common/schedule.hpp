// What the arguments of the MLA and the GQA kernel have in common.
#pragma once

#include <vector_types.h>

#include "kernels/cuda/common/masking.hpp"
#include "kernels/cuda/common/parts.hpp"

namespace mla::fused {

inline constexpr int kPanelColumns = 64;
inline constexpr int kMaxStages = 8;
inline constexpr int kMergeThreads = 256;

// Who does what. CTA i works on tile i % row_tiles of the query rows, in lane i / row_tiles, and that entry
// of the plan is its first segment.
struct Schedule {
  Segment* plan;
  Divisor row_tiles;
  int32_t entries;
  Divisor even_splits;  // its value is 0 for a work plan
  int32_t ctas;         // that have a lane
};

// See extras.cuh.
struct Extras {
  Masking masking;
  int32_t qk_dim;
  int32_t v_dim;
  int32_t q_is_fp8;
  int32_t head_scales;
  Parts parts;  // in place of the plan, for a kernel that reads lists

  // Apart from its dims.
  static bool are_needed_by(const mla_geometry& geometry) {
    return !Masking(geometry).is_window() || geometry.sinks != 0 || geometry.head_scales != 0 ||
           geometry.q_dtype == MLA_DTYPE_FP8;
  }
};

// The same arguments, for a kernel that never looks at their extras.
template <typename Args>
struct Plain : Args {};

template <typename Args>
inline constexpr bool kIsPlain = false;
template <typename Args>
inline constexpr bool kIsPlain<Plain<Args>> = true;

// A plan is followed by room for a copy (plan_check.cuh), and then by the sequences that it was made for.
MLA_PORTABLE Sequence* planned_sequences(Segment* plan, int entries) {
  return reinterpret_cast<Sequence*>(plan + int64_t{2} * entries);
}

inline size_t plan_bytes(size_t entries, size_t batch) {
  return 2 * entries * sizeof(Segment) + batch * sizeof(Sequence);
}

// Where the splits of a sequence leave their results. A slot has a unit for each row and panel of the output:
// 64 normalised values as partial_coding.cuh describes, and their log-sum-exp in base 2.
struct Partials {
  uint4* packets;
  uint32_t* lses;
  uint32_t* meetings;  // null where a second kernel merges; see rendezvous.cuh
  int32_t rows;
  int32_t panels;
};

}  // namespace mla::fused
