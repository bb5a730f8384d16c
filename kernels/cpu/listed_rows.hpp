// The cache rows that one query token of a sparse layer reads: its first list's, and then its second's.
#pragma once

#include <array>

#include "kernels/common/token_lists.hpp"
#include "spec/sparsity.hpp"

namespace mla::cpu {

class ListedRows {
 public:
  struct Row {
    const ListedCache* cache;  // null for an entry that is skipped
    Slot slot;
  };

  // Engines pad short lists with -1, which is cut off here so that it costs no arithmetic.
  ListedRows(const mla_geometry& geometry, const mla_tensors& tensors, int64_t token) : token_(token) {
    for (int cache = 0; cache < cache_count(geometry); ++cache) {
      const ListedCache& listed = caches_.at(cache) = ListedCache::of(geometry, tensors, cache);
      int& length = lengths_.at(cache) = listed.length(token);
      while (length > 0 && listed.index(token, length - 1) < 0) --length;
    }
  }

  int count() const { return lengths_[0] + lengths_[1]; }

  Row at(int entry) const {
    const bool in_first = entry < lengths_[0];
    const ListedCache& cache = caches_[in_first ? 0 : 1];
    const int32_t index = cache.index(token_, in_first ? entry : entry - lengths_[0]);
    return index < 0 ? Row{} : Row{&cache, cache.slot(index)};
  }

 private:
  int64_t token_;
  std::array<ListedCache, 2> caches_{};
  std::array<int, 2> lengths_{};
};

}  // namespace mla::cpu
