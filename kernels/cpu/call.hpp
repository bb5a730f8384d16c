// What every CPU kernel needs of one call: its operands as floats, and a place for its results.
#pragma once

#include <cmath>
#include <optional>

#include "kernels/common/describe.hpp"
#include "kernels/common/paging.hpp"
#include "kernels/cpu/listed_rows.hpp"
#include "kernels/cpu/vectors/vectors.hpp"

namespace mla::cpu {

inline void check_geometry(const mla_geometry& geometry) {
  require(geometry.op == MLA_OP_GQA || geometry.kv_format != MLA_KV_INT4_FP8,
          "reads int4_fp8 caches for op gqa only");
}

// Floats a token needs once it is decoded.
inline ptrdiff_t decoded_floats(const mla_geometry& geometry) {
  return geometry.qk_dim + row_format(geometry, Side::kValue).dim;
}

// An fp32 sum drops ever more of each term as it grows. So one takes this many tokens at most, and is then
// added to an fp64 sum.
inline constexpr int kStretchTokens = 1 << 14;

inline constexpr int64_t kLineBytes = 64;

// The most cache lines of one key. Its codes and its scales may each begin and end within a line.
inline ptrdiff_t most_key_lines(const mla_geometry& geometry) {
  const RowFormat key = row_format(geometry, Side::kKey);
  return (key.bytes() + key.scale_bytes()) / kLineBytes + 4;
}

// A call as one KV head and its group of query heads see it. A sparse one has the config that
// tokens_as_sequences() gives.
struct Call {
  const mla_config& config;
  const mla_sequences& sequences;
  const mla_tensors& tensors;
  const mla_geometry& geometry = config.geometry;
  int kv_head = 0;
  int group = group_size(geometry);
  bool sparse = is_sparse(geometry);
  // Two caches have a scale each, so listed rows are scaled as they are decoded.
  float score_scale = (sparse ? 1 : cache_scale(geometry.kv_format, tensors)) * tensors.sm_scale;
  float output_scale = sparse ? 1 : value_scale(geometry, tensors);
  std::optional<ListedRows> listed = {};  // of the sequence at hand

  Call of_head(int head) const {
    Call call = *this;
    call.kv_head = head;
    return call;
  }

  // What reading that sequence's tokens needs.
  Call of_sequence(const Sequence& sequence) const {
    Call call = *this;
    if (sparse) call.listed.emplace(geometry, tensors, sequence.index);
    return call;
  }

  Sequence sequence(int index) const {
    if (sparse) return {index, ListedRows(geometry, tensors, index).count(), index, 1};
    return read_sequence(sequences, geometry.page_size, config.step.q_len, index);
  }

  // Row r of a sequence is head r % group of the group, for new token r / group.
  int rows_of(const Sequence& sequence) const { return sequence.q_len * group; }
  int position_of(const Sequence& sequence, int row) const { return sequence.position_of(row / group); }

  void read_query(const Sequence& sequence, int row, float* values, ptrdiff_t stride) const {
    for (int first = 0; first < geometry.qk_dim; first += kBlock) {
      const uint16_t* codes =
          query_address(tensors, geometry.v_dim, sequence.q_begin + row / group, head_of(row), first);
      for (int i = 0; i < kBlock; ++i) values[(first + i) * stride] = decode_half(geometry.q_dtype, codes[i]);
    }
  }

  struct Decoded {
    const float* keys;  // [token][qk_dim]
    const float* values;
    int value_stride;
  };

  // Decodes tokens [begin, end) into `memory`, which has room for `capacity` tokens. It fetches a few tokens
  // ahead, up to `limit`.
  Decoded read_tokens(const Sequence& sequence, int begin, int end, int limit, float* memory,
                      ptrdiff_t capacity) const {
    if (listed) {
      read_listed(*listed, begin, end, limit, memory);
    } else {
      read_side(Side::kKey, sequence, begin, end, limit, memory);
    }
    if (geometry.op == MLA_OP_MLA) return {memory, memory, geometry.qk_dim};
    float* values = memory + capacity * geometry.qk_dim;
    read_side(Side::kValue, sequence, begin, end, limit, values);
    return {memory, values, geometry.v_dim};
  }

  // The cache lines of the keys of tokens [begin, end). `memory` has room for `most_key_lines` of each.
  Lines list_key_lines(const Sequence& sequence, int begin, int end, const uint8_t** memory) const {
    const CacheSide cache = cache_side(geometry, tensors, Side::kKey);
    const uint8_t** next = memory;
    const auto add = [&](const uint8_t* line) { *next++ = line; };
    for (int token = begin; token < end; ++token)
      listed ? for_each_line(listed->at(token), add) : for_each_line(cache, slot_of(sequence, token), add);
    return {memory, next};
  }

  void scale_scores(float* scores, int count) const {
    const float scale = score_scale;
    for (int i = 0; i < count; ++i) scores[i] *= scale;
    if (geometry.soft_cap == 0) return;
    for (int i = 0; i < count; ++i) scores[i] = geometry.soft_cap * std::tanh(scores[i] / geometry.soft_cap);
  }

  // `sums` and `total` are weighted by exp(score - peak).
  void write_row(const Sequence& sequence, int row, const float* sums, float peak, float total) const {
    const int64_t token = sequence.q_begin + row / group;
    const int head = head_of(row);
    const float sink_weight = geometry.sinks == 0 ? 0 : std::exp(tensors.sinks[head] - peak);
    const float scale = total == 0 ? 0 : output_scale / (total + sink_weight);
    uint16_t* out = row_address(tensors.out, token, head);
    const int dtype = geometry.q_dtype;
    const int v_dim = geometry.v_dim;
    for (int column = 0; column < v_dim; ++column) out[column] = encode_half(dtype, sums[column] * scale);
    if (tensors.lse != nullptr) tensors.lse[token * geometry.heads + head] = peak + std::log(total);
  }

 private:
  int head_of(int row) const { return kv_head * group + row % group; }

  template <typename Visit>
  void for_each_line(const CacheSide& cache, Slot slot, const Visit& visit) const {
    const auto cover = [&](const uint8_t* start, int64_t bytes) {
      if (bytes == 0) return;
      visit(start);
      const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) % kLineBytes);
      for (int64_t byte = kLineBytes - offset; byte < bytes; byte += kLineBytes) visit(start + byte);
    };
    cover(cache.codes_at(slot, kv_head), cache.format.bytes());
    cover(cache.scales_at(slot, kv_head), cache.format.scale_bytes());
  }

  template <typename Visit>
  void for_each_line(const ListedRows::Row& row, const Visit& visit) const {
    if (row.cache != nullptr) for_each_line(row.cache->side, row.slot, visit);
  }

  // A skipped entry gives zeros, so that its weight of 0 meets no NaN.
  void read_listed(const ListedRows& rows, int begin, int end, int limit, float* values) const {
    constexpr int kLeadEntries = 4;
    const int dim = geometry.qk_dim;
    for (int entry = begin; entry < end; ++entry, values += dim) {
      if (entry + kLeadEntries < limit) for_each_line(rows.at(entry + kLeadEntries), fetch_line);
      const auto [cache, slot] = rows.at(entry);
      if (cache == nullptr) {
        std::fill_n(values, dim, 0.0F);
        continue;
      }
      const CacheSide& side = cache->side;
      decode_row(side.format, side.codes_at(slot, 0), side.scales_at(slot, 0), values);
      if (const float scale = cache->scale(); scale != 1)
        for (int column = 0; column < dim; ++column) values[column] *= scale;
    }
  }

  void read_side(Side side, const Sequence& sequence, int begin, int end, int limit, float* values) const {
    constexpr int kLeadBytes = 2304;
    const CacheSide cache = cache_side(geometry, tensors, side);
    const int lead_tokens = std::clamp(static_cast<int>(kLeadBytes / cache.format.bytes()), 4, 16);
    for (int token = begin; token < end; ++token, values += cache.format.dim) {
      if (token + lead_tokens < limit)
        for_each_line(cache, slot_of(sequence, token + lead_tokens), fetch_line);
      const Slot slot = slot_of(sequence, token);
      decode_row(cache.format, cache.codes_at(slot, kv_head), cache.scales_at(slot, kv_head), values);
    }
  }

  Slot slot_of(const Sequence& sequence, int token) const {
    return find_slot(sequences, geometry.page_size, sequence.index, token);
  }
};

}  // namespace mla::cpu
