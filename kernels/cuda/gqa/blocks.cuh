// Lists of blocks. A segment is one new token's, and counts the tokens of its list's blocks end to end. So a
// tile may hold several small blocks.
#pragma once

#include "kernels/cuda/common/page_list.cuh"
#include "kernels/cuda/gqa/rows.cuh"

namespace mla::gqa {

// A segment's sequence has one new token, and ends at the causal cut.
template <typename Body>
__device__ __forceinline__ void for_each_block_segment(const Arguments& args, Body&& body) {
  fused::await_barriers();
  fused::for_each_listed_segment(args, [&](Segment segment, int token) {
    const int index = args.blocks.queries.quotient(token);
    const int query = token - index * args.q_len;
    const Sequence whole = read_sequence(args.sequences, args.page_size.value, args.q_len, index);
    if (__any_sync(ptx::kAllLanes, query >= whole.q_len)) return;
    segment.sequence = {index, fused::seen_by(args, whole, query).end, whole.q_begin + query, 1};
    const int entries = args.tensors.lists.width * args.blocks.tokens.value;
    const auto entry_at = [&](int part) {
      const int slice = args.extras.parts.of_token.quotient(part * ceil_div(entries, kSliceTokens));
      return min(slice * kSliceTokens, entries);
    };
    segment.token_begin = entry_at(segment.token_begin);
    segment.token_end = entry_at(segment.token_end);
    body(segment, row_tile_of(args, segment.sequence));
  });
}

struct ListedToken {
  Slot slot;
  bool present;
};

// The list of one new token and KV head.
class BlockList {
 public:
  __device__ BlockList(const Arguments& args, const Segment& segment, int kv_head)
      : args_(args),
        blocks_(args.tensors.lists.indices +
                (segment.sequence.q_begin * args.tensors.lists.token_stride_bytes +
                 kv_head * args.blocks.list_stride_bytes) /
                    4),
        end_(segment.token_end),
        seen_end_(segment.sequence.kv_len) {
    pages_.open(args.sequences, segment.sequence.index);
  }

  __device__ ListedToken at(int entry) const {
    const int place = args_.blocks.tokens.quotient(entry);
    const int block = entry < end_ ? blocks_[place] : -1;
    const int64_t position = (int64_t{block} - place) * args_.blocks.tokens.value + entry;
    const bool present = block >= 0 && position < seen_end_;
    return {present ? pages_.slot_of(args_, static_cast<int>(position)) : Slot{}, present};
  }

 private:
  const Arguments& args_;
  const int32_t* blocks_;
  fused::PageList pages_;
  int end_;
  int seen_end_;
};

}  // namespace mla::gqa
