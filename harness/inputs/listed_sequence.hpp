// One sequence of a generated sparse problem, as a pure function of a seed. The worker fills its caches with
// it, and the judge recomputes the sequences that it checks.
//
// Any entry of a list may be the one that a kernel loses. So one head in eight has a Q of zeros: it weighs
// all n entries alike, and one that is lost or doubled moves its output by 1 / sqrt(n). For longer lists than
// that can tell, and for the other heads, entries at the edges of tiles are planted as in generator.hpp.
#pragma once

#include <span>
#include <unordered_map>

#include "harness/inputs/list_patterns.hpp"
#include "harness/verify/judge.hpp"

namespace mla {

inline bool is_flat_head(int head) { return head % 8 == 1; }

// Of a format with one scale. They differ, so that a kernel cannot mix the caches up.
float listed_cache_scale(int kv_format, int cache);

class ListedSequence {
 public:
  ListedSequence(const Problem& problem, uint64_t seed, int index, int32_t length);

  const std::vector<EntryList>& lists(int cache) const { return lists_.at(cache); }

  // [query][head][qk_dim], in Q's type.
  std::vector<uint16_t> queries(QueryKind kind) const;

  // `scales` matter only to a packed format.
  void encode(int kv_format, int cache, int32_t entry, uint8_t* codes, uint8_t* scales) const;

 private:
  void plant(int cache, int query);
  void draw_row(int cache, int32_t entry, std::span<float> values) const;

  mla_geometry geometry_;
  uint64_t seed_;
  double planted_dot_;
  std::vector<float> queries_;
  std::vector<std::vector<EntryList>> lists_;
  std::vector<std::unordered_map<int32_t, int>> planted_;  // by cache and entry, the row of Q that it is for
};

}  // namespace mla
