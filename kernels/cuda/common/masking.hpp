// Which tokens of a paged sequence its new tokens see.
#pragma once

#include "kernels/common/paging.hpp"

#define MLA_CUDA_MASK_FEATURES "window soft_cap sinks chunk non_causal cp_size cp_rank cp_interleave q_len_16"

namespace mla::fused {

class Masking {
 public:
  Masking() = default;
  explicit Masking(const mla_geometry& geometry)
      : layer_(Mask::of(geometry, 0, 0, 0)),
        is_window_(layer_.causal && layer_.chunk == 0 && layer_.share.ranks == 1) {}

  // The end may be negative.
  MLA_PORTABLE static Seen in_window(const Sequence& sequence, int query, int window) {
    return {first_visible(sequence.position_of(query), window), sequence.position_of(query) + 1};
  }

  bool is_window() const { return is_window_; }

  MLA_PORTABLE Seen of_query(const mla_sequences& all, const Sequence& sequence, int query) const {
    if (is_window_) return in_window(sequence, query, layer_.window);
    Mask mask = layer_;
    mask.kv_len = sequence.kv_len;
    mask.global_len = layer_.share.ranks > 1 ? all.global_lens[sequence.index] : sequence.kv_len;
    mask.q_len = sequence.q_len;
    return mask.of_query(query);
  }

  MLA_PORTABLE int first_seen(const mla_sequences& all, const Sequence& sequence) const {
    return skips_tokens() ? of_query(all, sequence, 0).begin : 0;
  }

  MLA_PORTABLE bool skips_tokens() const { return layer_.window > 0 || layer_.chunk > 0; }

  // Whether the first seen token can move while this rank's lengths stay as they are.
  MLA_PORTABLE bool follows_other_ranks() const { return layer_.share.ranks > 1 && skips_tokens(); }

 private:
  Mask layer_;
  bool is_window_;  // or no mask but the causal one
};

}  // namespace mla::fused
