// Which entries the new tokens of a generated sparse problem list. They do not depend on the run's seed.
//
//   clustered  The latest quarter of `topk`, the first few, and short runs that thin out with distance, in
//              ascending order. A sequence's new tokens share three quarters of their entries.
//   uniform    Any entries alike, in any order, and others for each new token.
//   irregular  Uniform, with -1 and repeated entries among them, so it is wider than `topk`.
#pragma once

#include "spec/problem.hpp"

namespace mla {

// An entry is a position in the sequence's part of the cache, or -1.
using EntryList = std::vector<int32_t>;

// One for each new token. Together they name problem.distinct_entries(cache, length) entries.
std::vector<EntryList> draw_lists(const Problem& problem, int cache, int sequence, int32_t length);

// With index_block. A block is an entry, and the newest is always listed.
struct BlockLists {
  int32_t width = 0;
  std::vector<int32_t> blocks;  // [token][list][width]

  // `stored` is the device's copy.
  void describe(const int32_t* stored, int32_t lists, mla_tensors& tensors) const {
    tensors.list_stride_bytes = int64_t{4} * width;
    tensors.lists = {stored, nullptr, tensors.list_stride_bytes * lists, width};
  }
};
BlockLists draw_blocks(const Problem& problem, int sequence, int32_t length);
BlockLists draw_blocks(const Problem& problem);

}  // namespace mla
