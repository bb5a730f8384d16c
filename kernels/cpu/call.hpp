// What every CPU kernel needs of one call: its operands as floats, and a place for its results.
#pragma once

#include <cmath>
#include <optional>

#include "kernels/common/describe.hpp"
#include "kernels/common/paging.hpp"
#include "kernels/cpu/listed_blocks.hpp"
#include "kernels/cpu/listed_rows.hpp"
#include "kernels/cpu/vectors/vectors.hpp"

#define MLA_CPU_OPTIONS \
  "window soft_cap sinks chunk non_causal head_scales cp_size cp_rank cp_interleave q_fp8 q_len_16"
#define MLA_CPU_DENSE_FEATURES MLA_BASIC_FEATURES " " MLA_CPU_OPTIONS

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

// A dense sequence cut down to the tokens that some query sees, so that splitting it needs no mask.
inline Sequence seen_part(const mla_config& config, const mla_sequences& sequences, int index) {
  Sequence sequence = read_sequence(sequences, config.geometry.page_size, config.step.q_len, index);
  sequence.kv_len = mask_of(config.geometry, sequences, sequence).of_any().count();
  return sequence;
}

// A call as one KV head and its group of query heads see it. To it a sequence is a run of entries: the tokens
// that some query sees, or what its lists name. A sparse one has the config that tokens_as_sequences() gives.
struct Call {
  const mla_config& config;
  const mla_sequences& sequences;
  const mla_tensors& tensors;
  const mla_geometry& geometry = config.geometry;
  int kv_head = 0;
  int group = group_size(geometry);
  bool sparse = is_sparse(geometry);
  // Two caches have a scale each, so listed rows are scaled as they are decoded.
  float score_scale = score_scale_of(0);
  float output_scale = sparse ? 1 : value_scale(geometry, tensors);
  // Of the sequence at hand:
  std::optional<ListedRows> listed = {};
  std::optional<ListedBlocks> blocks = {};
  Mask mask{};
  int first_position = 0;

  Call of_head(int head) const {
    Call call = *this;
    call.kv_head = head;
    if (geometry.head_scales == 0) return call;
    call.score_scale = score_scale_of(head);
    call.output_scale = value_scale(geometry, tensors, head);
    return call;
  }

  // What reading that sequence's entries needs.
  Call of_sequence(int index) const {
    Call call = *this;
    if (sparse) {
      call.listed.emplace(geometry, tensors, index);
      return call;
    }
    const Sequence stored = read_sequence(sequences, geometry.page_size, config.step.q_len, index);
    call.mask = mask_of(geometry, sequences, stored);
    call.first_position = call.mask.of_any().begin;
    if (geometry.index_block > 0) call.blocks.emplace(geometry, tensors, stored, call.mask);
    return call;
  }

  Sequence sequence(int index) const {
    if (sparse) return {index, ListedRows(geometry, tensors, index).count(), index, 1};
    Sequence seen = seen_part(config, sequences, index);
    if (geometry.index_block > 0) seen.kv_len = of_sequence(index).blocks.value().count();
    return seen;
  }

  // Row r of a sequence is head r % group of the group, for new token r / group.
  int rows_of(const Sequence& sequence) const { return sequence.q_len * group; }

  // The entries that a row sees, but for those that are skipped. Both ends rise with the row.
  Seen seen_by(int row) const {
    if (listed) return {0, listed->count()};
    if (blocks) return blocks->of_query(row / group);
    const Seen seen = mask.of_query(row / group);
    return {seen.begin - first_position, seen.end - first_position};
  }

  bool may_skip() const { return listed || blocks; }
  bool skips(int entry) const { return listed ? listed->at(entry).cache == nullptr : position_of(entry) < 0; }

  void read_query(const Sequence& sequence, int row, float* values, ptrdiff_t stride) const {
    const int64_t token = sequence.q_begin + row / group;
    for (int first = 0; first < geometry.qk_dim; first += kBlock) {
      const auto decode = [&](const auto* codes) {
        for (int i = 0; i < kBlock; ++i)
          values[(first + i) * stride] = decode_query(geometry.q_dtype, codes[i]);
      };
      geometry.q_dtype == MLA_DTYPE_FP8
          ? decode(query_codes(tensors, geometry.v_dim, token, head_of(row), first))
          : decode(query_address(tensors, geometry.v_dim, token, head_of(row), first));
    }
  }

  struct Decoded {
    const float* keys;  // [token][qk_dim]
    const float* values;
    int value_stride;
  };

  // Decodes entries [begin, end) into `memory`, which has room for `capacity` tokens. It fetches a few tokens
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
      listed ? for_each_line(listed->at(token), add)
             : for_each_line(cache, slot_of(sequence, position_of(token)), add);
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
    const int dtype = output_dtype(geometry);
    const int v_dim = geometry.v_dim;
    for (int column = 0; column < v_dim; ++column) out[column] = encode_half(dtype, sums[column] * scale);
    if (tensors.lse != nullptr) tensors.lse[token * geometry.heads + head] = peak + std::log(total);
  }

 private:
  int head_of(int row) const { return kv_head * group + row % group; }
  int position_of(int entry) const {
    return blocks ? blocks->position(kv_head, entry) : first_position + entry;
  }

  float score_scale_of(int head) const {
    const float q_scale = geometry.q_dtype == MLA_DTYPE_FP8 ? *tensors.q_scale : 1;
    return (sparse ? 1 : cache_scale(geometry.kv_format, tensors, head)) * q_scale * tensors.sm_scale;
  }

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
      if (const int ahead = token + lead_tokens < limit ? position_of(token + lead_tokens) : -1; ahead >= 0)
        for_each_line(cache, slot_of(sequence, ahead), fetch_line);
      const int position = position_of(token);
      if (position < 0) {
        std::fill_n(values, cache.format.dim, 0.0F);
        continue;
      }
      const Slot slot = slot_of(sequence, position);
      decode_row(cache.format, cache.codes_at(slot, kv_head), cache.scales_at(slot, kv_head), values);
    }
  }

  Slot slot_of(const Sequence& sequence, int position) const {
    return find_slot(sequences, geometry.page_size, sequence.index, position);
  }
};

}  // namespace mla::cpu
