// Finds the rows of an mla_quantise or mla_append call, on the host or on a GPU.
#pragma once

#include "kernels/common/token_lists.hpp"
#include "mla/quantise.h"

namespace mla {

// The slot of a source row, or -1 if the row is skipped.
template <typename Args>
MLA_PORTABLE int64_t slot_of_row(const Args& args, int64_t row) {
  const int64_t slot =
      args.slot_mapping == nullptr ? row : read_index(args.slot_mapping, args.slot_type, row);
  return slot >= 0 && slot < args.slot_count ? slot : -1;
}

MLA_PORTABLE const uint16_t* source_row(const mla_quantise_args& args, int64_t row) {
  return reinterpret_cast<const uint16_t*>(static_cast<const uint8_t*>(args.source) +
                                           row * args.source_stride_bytes);
}

MLA_PORTABLE uint8_t* destination_row(const mla_slots& slots, int page_size, int64_t slot) {
  const int64_t page = page_size == 0 ? 0 : slot / page_size;
  return static_cast<uint8_t*>(slots.data) + page * slots.page_stride_bytes +
         (slot - page * page_size) * slots.token_stride_bytes;
}

MLA_PORTABLE PackedScales packed_scales_of(const mla_quantise_args& args) {
  return args.find_scale == MLA_UNROUNDED_SCALES ? PackedScales::kUnrounded : PackedScales::kPowersOfTwo;
}

// Where a packed format's scales go.
MLA_PORTABLE mla_slots packed_scale_slots(const mla_quantise_args& args) {
  const mla_slots& codes = args.codes;
  const mla_pages plane = packed_scale_pages(
      args.kv_format, {codes.data, codes.page_stride_bytes, codes.token_stride_bytes}, args.page_size);
  return {const_cast<void*>(plane.data), plane.page_stride_bytes, plane.token_stride_bytes};
}

// K or V of one new token and KV head.
struct AppendedRow {
  const uint16_t* source;  // null if it is skipped
  RowFormat format;
  uint8_t* codes;
  float* scale;  // the row's own, or the tensor's
};

MLA_PORTABLE int64_t appended_rows(const mla_append_args& args) { return 2 * args.tokens * args.kv_heads; }

MLA_PORTABLE AppendedRow appended_row(const mla_append_args& args, int64_t index) {
  const bool is_key = index % 2 == 0;
  const int64_t token = index / 2 / args.kv_heads;
  const int kv_head = static_cast<int>(index / 2 % args.kv_heads);
  const int64_t number = slot_of_row(args, token);
  if (number < 0) return {};
  const Slot slot{number / args.page_size, static_cast<int32_t>(number % args.page_size)};
  const RowFormat format =
      row_format(args.kv_format, is_key ? Side::kKey : Side::kValue, is_key ? args.qk_dim : args.v_dim);
  const mla_pages scales = is_key ? args.k_scale : args.v_scale;
  const void* scale =
      format.scaling == Scaling::kPerToken ? slot_address(scales, slot, kv_head) : scales.data;
  return {row_address(is_key ? args.new_k : args.new_v, token, kv_head), format,
          const_cast<uint8_t*>(slot_address(is_key ? args.k : args.v, slot, kv_head)),
          static_cast<float*>(const_cast<void*>(scale))};
}

}  // namespace mla
