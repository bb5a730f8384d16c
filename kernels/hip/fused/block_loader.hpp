// Lists of blocks. A workgroup serves one new token and KV head, and its segment counts the tokens of that
// list's blocks end to end. So a tile may hold several small blocks.
#pragma once

#include "kernels/hip/fused/dense_segments.hpp"
#include "kernels/hip/fused/list_segments.hpp"
#include "kernels/hip/fused/tile.hpp"

namespace mla::hip::MLA_GFX {

struct BlockSegment : Segment {
  const int32_t* list;
  int seen_end;  // the causal cut
};

MLA_DEVICE BlockSegment block_segment(const AttentionArguments& args, int entry, int task) {
  const Segment planned = load_uniform(args.plan + entry);
  const Sequence now =
      uniform_sequence(args.sequences, args.page_size.value, args.q_len, planned.sequence.index);
  const int kv_head = args.row_tiles.quotient(task);
  const int query = args.blocks.query_tiles.quotient(task - kv_head * args.row_tiles.value);
  if (!planned.exists() || query >= now.q_len) return {fitted_to_length(planned, now, 0), nullptr, 0};
  const mla_lists& lists = args.tensors.lists;
  const int32_t* list = list_of(lists, now.q_begin + query) +
                        (args.geometry.index_lists > 1 ? kv_head * (args.tensors.list_stride_bytes / 4) : 0);
  const int entries = unpadded_length(list, lists.width) * args.blocks.block_tokens.value;
  return {fitted_to_length(planned, now, entries), list,
          args.geometry.non_causal != 0 ? now.kv_len : now.position_of(query) + 1};
}

// TileLoader with one more stage in flight, the block's number. A token that is skipped or past the cut loads
// nothing, and gives a masked row of zeros.
template <Variant V>
class BlockLoader {
 public:
  MLA_DEVICE static float scale(const AttentionArguments& args, Side side, int kv_head) {
    return TileLoader<V>::scale(args, side, kv_head);
  }

  MLA_DEVICE BlockLoader(const AttentionArguments& args, const BlockSegment& segment, int kv_head)
      : rows_(args, segment, kv_head), segment_(segment), block_tokens_(args.blocks.block_tokens) {
    read_block(segment.token_begin);
  }

  // For each tile in turn.
  MLA_DEVICE void look_up(int first_entry) {
    const int entry = first_entry + RowSharing<V>::row();
    const int64_t position = (int64_t{block_} - block_tokens_.quotient(entry)) * block_tokens_.value + entry;
    is_found_ = entry < segment_.token_end && block_ >= 0 && position < segment_.seen_end;
    if (is_found_) rows_.look_up_own(static_cast<int>(position));
    read_block(first_entry + Tile<V>::kTokens);
  }

  MLA_DEVICE void fetch() {
    is_fetched_ = is_found_;
    rows_.fetch_zeros();
    if (is_found_) rows_.fetch();
  }

  MLA_DEVICE void deposit(Tile<V>& tile) const {
    rows_.deposit(tile);
    tile.notes.set_listed(RowSharing<V>::row(), is_fetched_);
  }

 private:
  MLA_DEVICE void read_block(int first_entry) {
    const int entry = lesser(first_entry + RowSharing<V>::row(), segment_.token_end - 1);
    block_ = segment_.list[block_tokens_.quotient(entry)];
  }

  TileLoader<V> rows_;
  const BlockSegment& segment_;
  Divisor block_tokens_;
  int32_t block_ = -1;
  bool is_found_ = false;
  bool is_fetched_ = false;
};

}  // namespace mla::hip::MLA_GFX
