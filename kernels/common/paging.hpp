// Reads mla_sequences and mla_tensors, on the host or on a GPU.
#pragma once

#include "base/portable.hpp"
#include "kernels/formats/row_format.hpp"
#include "mla/types.h"
#include "spec/mask.hpp"

namespace mla {

MLA_PORTABLE const void* index_address(const void* indices, int type, int64_t position) {
  return static_cast<const uint8_t*>(indices) + position * (type == MLA_INDEX_INT64 ? 8 : 4);
}

MLA_PORTABLE int64_t read_index(const void* indices, int type, int64_t position) {
  if (type == MLA_INDEX_INT64) return static_cast<const int64_t*>(indices)[position];
  return static_cast<const int32_t*>(indices)[position];
}

// Where a sequence's pages start in page_ids.
MLA_PORTABLE int64_t first_page_entry(const mla_sequences& sequences, int sequence) {
  if (sequences.kv_indptr == nullptr) return sequence * sequences.table_width;
  return read_index(sequences.kv_indptr, sequences.kv_indptr_type, sequence);
}

// The first position that a token at `position` sees.
MLA_PORTABLE int first_visible(int position, int window) {
  return window > 0 ? greater(position - window + 1, 0) : 0;
}

struct Sequence {
  int32_t index;
  int32_t kv_len;
  int32_t q_begin;
  int32_t q_len;

  // The position of a new token, which is the last that it sees. Negative if it sees nothing.
  MLA_PORTABLE int position_of(int query) const { return kv_len - q_len + query; }

  // The positions that some new token sees are from the first up to the end.
  MLA_PORTABLE int first_seen(int window) const { return first_visible(position_of(0), window); }
  MLA_PORTABLE int end_seen(int first) const { return q_len > 0 ? greater(kv_len, first) : first; }
};

MLA_PORTABLE Sequence read_sequence(const mla_sequences& sequences, int page_size, int q_len, int index) {
  Sequence sequence{index, 0, index * q_len, q_len};
  if (sequences.kv_lens != nullptr) {
    sequence.kv_len = sequences.kv_lens[index];
  } else {
    const int64_t pages = first_page_entry(sequences, index + 1) - first_page_entry(sequences, index);
    sequence.kv_len = static_cast<int32_t>(pages * page_size);
  }
  if (sequences.qo_indptr != nullptr) {
    sequence.q_begin = sequences.qo_indptr[index];
    sequence.q_len = sequences.qo_indptr[index + 1] - sequence.q_begin;
  }
  return sequence;
}

MLA_PORTABLE Mask mask_of(const mla_geometry& geometry, const mla_sequences& sequences,
                          const Sequence& sequence) {
  const int global_len = geometry.cp_size > 1 ? sequences.global_lens[sequence.index] : sequence.kv_len;
  return Mask::of(geometry, sequence.kv_len, global_len, sequence.q_len);
}

struct Slot {
  int64_t page;
  int32_t offset;
};

MLA_PORTABLE Slot find_slot(const mla_sequences& sequences, int page_size, int sequence, int position) {
  const int64_t entry = first_page_entry(sequences, sequence) + position / page_size;
  return {read_index(sequences.page_ids, sequences.page_id_type, entry), position % page_size};
}

MLA_PORTABLE const uint8_t* slot_address(const mla_pages& pages, Slot slot) {
  return static_cast<const uint8_t*>(pages.data) + slot.page * pages.page_stride_bytes +
         slot.offset * pages.token_stride_bytes;
}

MLA_PORTABLE const uint8_t* slot_address(const mla_pages& pages, Slot slot, int kv_head) {
  return slot_address(pages, slot) + kv_head * pages.head_stride_bytes;
}

// int4_fp8's scale of one token and KV head, from k_scale or v_scale.
MLA_PORTABLE float token_scale(const mla_pages& scales, Slot slot, int kv_head) {
  return *reinterpret_cast<const float*>(slot_address(scales, slot, kv_head));
}

// Query head h reads KV head h / group_size.
MLA_PORTABLE int group_size(const mla_geometry& geometry) { return geometry.heads / geometry.kv_heads; }

MLA_PORTABLE uint16_t* row_address(const mla_rows& rows, int64_t token, int head) {
  return reinterpret_cast<uint16_t*>(static_cast<uint8_t*>(rows.data) + token * rows.token_stride_bytes +
                                     head * rows.head_stride_bytes);
}

// Hides whether Q is joined or split.
MLA_PORTABLE const uint16_t* query_address(const mla_tensors& tensors, int v_dim, int64_t token, int head,
                                           int column) {
  if (column >= v_dim && tensors.q_rope.data != nullptr) {
    return row_address(tensors.q_rope, token, head) + (column - v_dim);
  }
  return row_address(tensors.q, token, head) + column;
}

// The same for a Q in fp8.
MLA_PORTABLE const uint8_t* query_codes(const mla_tensors& tensors, int v_dim, int64_t token, int head,
                                        int column) {
  const bool in_rope = column >= v_dim && tensors.q_rope.data != nullptr;
  const mla_rows& rows = in_rope ? tensors.q_rope : tensors.q;
  return static_cast<const uint8_t*>(rows.data) + token * rows.token_stride_bytes +
         head * rows.head_stride_bytes + (in_rope ? column - v_dim : column);
}

// The scale of all of K, or 1 where the format has none. With head_scales, `index` is the KV head.
MLA_PORTABLE float cache_scale(int kv_format, const mla_tensors& tensors, int index = 0) {
  if (format_of(kv_format).scaling != Scaling::kPerTensor) return 1;
  return static_cast<const float*>(tensors.k_scale.data)[index];
}

// Likewise for V, which in MLA is part of K.
MLA_PORTABLE float value_scale(const mla_geometry& geometry, const mla_tensors& tensors, int index = 0) {
  if (geometry.op == MLA_OP_MLA) return cache_scale(geometry.kv_format, tensors);
  if (format_of(geometry.kv_format).scaling != Scaling::kPerTensor) return 1;
  return static_cast<const float*>(tensors.v_scale.data)[index];
}

// K or V of a call.
struct CacheSide {
  RowFormat format;
  mla_pages codes;
  mla_pages scales;

  MLA_PORTABLE const uint8_t* codes_at(Slot slot, int kv_head) const {
    return slot_address(codes, slot, kv_head);
  }
  // Null where rows have no scales of their own.
  MLA_PORTABLE const uint8_t* scales_at(Slot slot, int kv_head) const {
    const bool scaled = format.scaling != Scaling::kNone && format.scaling != Scaling::kPerTensor;
    return scaled ? slot_address(scales, slot, kv_head) : nullptr;
  }
};

MLA_PORTABLE CacheSide cache_side(const mla_geometry& geometry, const mla_tensors& tensors, Side side) {
  if (side == Side::kKey) return {row_format(geometry, side), tensors.k, tensors.k_scale};
  return {row_format(geometry, side), tensors.v, tensors.v_scale};
}

}  // namespace mla
