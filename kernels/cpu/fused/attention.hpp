// Flash-decoding on the CPU, behind the fused families. A thread takes one KV head of a segment a tile at a
// time: it decodes the tile once, while it stays in cache, for every block of 16 query rows.
#pragma once

#include <span>

#include "kernels/common/segment.hpp"
#include "kernels/cpu/call.hpp"

namespace mla::cpu {

inline constexpr mla_param kTileParam{"tile", "tokens that are decoded at once", kTokenGroup, 256};

inline constexpr const char* kFusedFeatures =
    MLA_CPU_DENSE_FEATURES " topk compress fp8_dsv32 fp8_dsv4 index_block index_lists";

class FusedAttention {
 public:
  // With null scratch it only knows its size.
  FusedAttention(const mla_config& config, int tile, int64_t slots, void* scratch);

  size_t scratch_bytes() const { return scratch_bytes_; }

  // Writes the output of a whole sequence, or a split's slot. `thread` is below the device's units.
  void attend(const Call& call, const Segment& segment, int thread) const;

  // Writes the output of a split sequence, once all its splits are done. It takes any of its segments.
  void merge(const Call& call, const Segment& segment) const;

  // The same for a dense call's KV head alone.
  void attend_alone(const Call& call, const Segment& segment, int thread) const;
  void merge_head(const Call& call, const Segment& segment) const;

 private:
  // Unnormalised results for all rows of a KV head.
  struct Sums {
    float* values;  // [row][v_dim]
    float* peaks;
    float* totals;
  };

  void attend_head(const Call& call, const Segment& segment, int thread) const;
  Sums sums_at(float* memory) const;
  Sums sums_of_split(const Call& call, const Segment& segment, int split) const;
  void end_stretch(const Sums& sums, double* earlier, bool is_first) const;
  void add_tile(const Call& call, const Sequence& sequence, int first_row, int begin, int tokens,
                const float* queries, const Call::Decoded& cache, float* scores, const Sums& sums,
                Lines ahead) const;

  int tile_;
  ptrdiff_t rows_;  // in whole blocks
  ptrdiff_t v_dim_;
  ptrdiff_t sums_floats_;
  ptrdiff_t thread_floats_;
  ptrdiff_t thread_lines_;
  float* thread_memory_;
  double* earlier_sums_;  // for each thread, laid out like Sums
  const uint8_t** lines_;
  float* slots_;
  size_t scratch_bytes_;
};

}  // namespace mla::cpu
