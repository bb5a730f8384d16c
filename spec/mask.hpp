// Which tokens of a sequence each of its new tokens sees. It also compiles for a GPU.
#pragma once

#include "base/portable.hpp"
#include "mla/types.h"

namespace mla {

// Positions in this rank's part of a sequence.
struct Seen {
  int begin;
  int end;

  MLA_PORTABLE int count() const { return end - begin; }
  MLA_PORTABLE bool holds(int position) const { return position >= begin && position < end; }
};

// Under context parallelism, the ranks take `run` tokens of a sequence in turn.
struct RankShare {
  int ranks;
  int rank;
  int run;

  MLA_PORTABLE static RankShare of(const mla_geometry& geometry) {
    return {greater(geometry.cp_size, 1), geometry.cp_rank, greater(geometry.cp_interleave, 1)};
  }

  // Of the sequence's first `tokens`.
  MLA_PORTABLE int held(int tokens) const {
    const int round = ranks * run;
    return ranks == 1 ? tokens : tokens / round * run + lesser(greater(tokens % round - rank * run, 0), run);
  }

  // The global length of a generated sequence. Where it can, it ends a few tokens into another rank's run.
  MLA_PORTABLE int usual_global_len(int kv_len) const {
    const int next = (kv_len / run * ranks + rank) * run + kv_len % run;
    if (kv_len == 0 || kv_len % run != 0) return next;
    return lesser(next - (ranks - 1) * run + kv_len % 3, next);
  }
};

struct Mask {
  int window;
  int chunk;
  bool causal;
  RankShare share;
  int kv_len;
  int global_len;
  int q_len;

  MLA_PORTABLE static Mask of(const mla_geometry& geometry, int kv_len, int global_len, int q_len) {
    return {geometry.window, geometry.chunk, geometry.non_causal == 0, RankShare::of(geometry), kv_len,
            global_len,      q_len};
  }

  MLA_PORTABLE static Mask of_generated(const mla_geometry& geometry, int kv_len, int q_len) {
    return of(geometry, kv_len, RankShare::of(geometry).usual_global_len(kv_len), q_len);
  }

  // Both ends rise with the query.
  MLA_PORTABLE Seen of_query(int query) const {
    const int own = causal ? global_len - q_len + query : global_len - 1;
    if (own < 0) return {0, 0};
    const int first = greater(window > 0 ? own - window + 1 : 0, chunk > 0 ? own - own % chunk : 0);
    return {lesser(share.held(first), kv_len), lesser(share.held(own + 1), kv_len)};
  }

  MLA_PORTABLE Seen of_any() const {
    return q_len == 0 ? Seen{0, 0} : Seen{of_query(0).begin, of_query(q_len - 1).end};
  }
};

}  // namespace mla
