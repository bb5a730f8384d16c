// What each new token of a reference sequence sees. It works in global positions, and shares no code with the
// kernels' masks.
#pragma once

#include <algorithm>

#include "harness/verify/reference.hpp"

namespace mla {

class Sight {
 public:
  // The lists of a sparse layer say all that is seen, so there `window` masks nothing.
  Sight(const mla_geometry& geometry, const ReferenceSequence& sequence)
      : geometry_(geometry), sequence_(sequence), window_(is_sparse(geometry) ? 0 : geometry.window) {}

  // No query sees an earlier token.
  int first_position() const {
    int low = 0;
    for (int high = sequence_.kv_len; low < high;) {
      const int middle = low + (high - low) / 2;
      is_too_old(0, global_position(middle)) ? low = middle + 1 : high = middle;
    }
    return low;
  }

  // More than once in a block that is listed again.
  int times_seen(int query, int kv_head, int position) const {
    if (position >= sequence_.kv_len || sequence_.skips(position)) return 0;
    const int64_t global = global_position(position);
    if (is_too_old(query, global) || (geometry_.non_causal == 0 && global > own_position(query))) return 0;
    if (geometry_.index_block == 0) return 1;
    const size_t lists = std::max(geometry_.index_lists, 1);
    const size_t width = sequence_.blocks.width;
    const std::span list =
        std::span(sequence_.blocks.blocks).subspan((query * lists + kv_head % lists) * width, width);
    return static_cast<int>(std::ranges::count(list, position / geometry_.index_block));
  }

 private:
  int64_t own_position(int query) const {
    return int64_t{sequence_.global_len.value_or(sequence_.kv_len)} - sequence_.q_len + query;
  }

  int64_t global_position(int64_t position) const {
    if (geometry_.cp_size <= 1) return position;
    const int64_t run = std::max(geometry_.cp_interleave, 1);
    return (position / run * geometry_.cp_size + geometry_.cp_rank) * run + position % run;
  }

  bool is_too_old(int query, int64_t global) const {
    const int64_t own = own_position(query);
    return (window_ > 0 && own - global >= window_) ||
           (geometry_.chunk > 0 && global / geometry_.chunk < own / geometry_.chunk);
  }

  const mla_geometry& geometry_;
  const ReferenceSequence& sequence_;
  int window_;
};

}  // namespace mla
