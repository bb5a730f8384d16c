// The tokens of a sequence's listed blocks, as entries: the first new token's blocks, then the second's.
#pragma once

#include <algorithm>

#include "kernels/common/paging.hpp"

namespace mla::cpu {

class ListedBlocks {
 public:
  // Engines pad short lists with -1, which is cut off here so that it costs no arithmetic.
  ListedBlocks(const mla_geometry& geometry, const mla_tensors& tensors, const Sequence& sequence,
               const Mask& mask)
      : first_list_(tensors.lists.indices),
        token_stride_(tensors.lists.token_stride_bytes / 4),
        list_stride_(geometry.index_lists > 1 ? tensors.list_stride_bytes / 4 : 0),
        first_token_(sequence.q_begin),
        block_tokens_(geometry.index_block),
        mask_(mask) {
    int longest = 0;
    for (int query = 0; query < sequence.q_len; ++query) {
      for (int list = 0; list < std::max(geometry.index_lists, 1); ++list) {
        int length = tensors.lists.width;
        while (length > longest && block(query, list, length - 1) < 0) --length;
        longest = length;
      }
    }
    entries_each_ = longest * block_tokens_;
  }

  int count() const { return mask_.q_len * entries_each_; }
  Seen of_query(int query) const { return {query * entries_each_, (query + 1) * entries_each_}; }

  // In the sequence, or -1 for an entry that is skipped or past the causal cut.
  int position(int kv_head, int entry) const {
    const int query = entry / entries_each_;
    const int own = entry % entries_each_;
    const int64_t named = block(query, kv_head, own / block_tokens_);
    const int64_t position = named * block_tokens_ + own % block_tokens_;
    return named >= 0 && position < mask_.of_query(query).end ? static_cast<int>(position) : -1;
  }

 private:
  int32_t block(int query, int list, int place) const {
    return first_list_[(first_token_ + query) * token_stride_ + list * list_stride_ + place];
  }

  const int32_t* first_list_;
  int64_t token_stride_;
  int64_t list_stride_;
  int64_t first_token_;
  int block_tokens_;
  Mask mask_;
  int entries_each_ = 0;
};

}  // namespace mla::cpu
