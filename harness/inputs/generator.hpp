// A problem's data as a pure function of a seed and a position. The device fills its cache with it, and the
// judge recomputes the sequences that it checks, to the bit, without asking the worker for them.
//
// Among thousands of random tokens, a lost one changes nothing. So tokens at every kind of edge are planted:
// each scores about as high as the best random token for one query row of its KV head, and has a value of
// its own.
//
// A model's first token is a sink: it scores far above the rest and has almost no value, so the result is
// made of weights that fp16 barely holds. The first row of the first sequence has such a token.
#pragma once

#include "base/random.hpp"
#include "kernels/common/paging.hpp"

namespace mla {

inline constexpr int kNormalCount = 4096;
inline constexpr float kLargestValue = 16;
// The root mean square of a sink's value. With less, an fp16 output could not hold the result.
inline constexpr float kSinkValue = 0x1p-17F;

// Of a generated fp8 Q. It holds every normal value.
inline constexpr float kQueryScale = 0.011F;

MLA_PORTABLE float query_scale(int q_dtype) { return q_dtype == MLA_DTYPE_FP8 ? kQueryScale : 1; }

MLA_PORTABLE uint16_t encode_query(int q_dtype, float value) {
  return q_dtype == MLA_DTYPE_FP8 ? Fp8::encode(value / kQueryScale) : encode_half(q_dtype, value);
}

struct RowPlace {
  int sequence;
  int kv_len;  // in rows
  int position;
  int kv_head;
};

struct Generator {
  mla_geometry geometry;
  int32_t q_len;
  uint64_t seed;
  const float* normals;  // kNormalCount quantiles of the standard normal, rounded to bf16
  float planted_dot;     // q . k of a planted token
  float sink_dot;        // likewise of the sink, or 0 for none
  float sink_column;     // the one column of its value that is not 0
  float key_scale;       // per tensor, or 1
  float value_scale;

  MLA_PORTABLE void query_block(int sequence, int query, int head, int block, float* values) const {
    normal_block(mix(mix(mix(seed, 0), sequence), query * geometry.heads + head), block, values);
  }

  // The Q of precision `fast`, which any fp8 quantiser keeps exactly: zeros and signed powers of two, with
  // the largest in every block.
  MLA_PORTABLE static void coarsen(float* values) {
    for (int i = 0; i < kBlock; ++i) {
      const float size = magnitude_of(values[i]);
      const float power = i == 0 || size > 1.5F ? 2
                          : size > 0.75F        ? 1
                          : size > 0.375F       ? 0.5F
                          : size > 0.125F       ? 0.25F
                                                : 0;
      values[i] = values[i] < 0 ? -power : power;
    }
  }

  // Blocks [first, last) of a row of K or V, as the cache holds them.
  MLA_PORTABLE void encode(Side side, const RowPlace& place, int first, int last, uint8_t* codes,
                           uint8_t* scales) const {
    const auto read = [&](int block, float* values) {
      if (side == Side::kKey) return key_block(place, block, values);
      if (is_sink(place)) return sink_value_block(block, values);
      normal_block(row_seed(2, place), block, values);
    };
    // An indexer's row is e4m3 with one unrounded scale, wherever that lies.
    const RowFormat format = geometry.op == MLA_OP_INDEXER
                                 ? RowFormat{MLA_KV_FP8, Scaling::kPerToken, geometry.qk_dim}
                                 : row_format(geometry, side);
    encode_row(format, read, scale_of(side, place.kv_head), first, last, codes, scales);
  }

  MLA_PORTABLE float scale_of(Side side, int kv_head) const {
    const float scale = side == Side::kKey ? key_scale : value_scale;
    return geometry.head_scales != 0 ? scale * (static_cast<float>(2 + kv_head % 11) / 2) : scale;
  }

  MLA_PORTABLE void key_block(const RowPlace& place, int block, float* values) const {
    if (geometry.op == MLA_OP_INDEXER) return indexer_key_block(place, block, values);
    const uint64_t token = row_seed(1, place);
    const bool sink = is_sink(place);
    if (sink && block < first_scoring_block()) return sink_value_block(block, values);
    const Target target = sink ? Target{0} : target_of(place.kv_len, place.position, token);
    if (target.query < 0) return normal_block(token, block, values);
    const int sequence = place.sequence;
    const int head = sink ? 0 : planted_head(place, target.query, token);
    if (block < first_scoring_block()) {
      // Random, but at right angles to the target's Q, so that it adds nothing to the score.
      query_block(sequence, target.query, head, block, values);
      const uint64_t signs = mix(token, block);
      for (int i = 0; i < kBlock; i += 2) {
        const float first = values[i];
        values[i] = (signs >> i & 1) != 0 ? values[i + 1] : -values[i + 1];
        values[i + 1] = (signs >> i & 1) != 0 ? -first : first;
      }
      return;
    }
    const float gain = (sink ? sink_dot : planted_dot) / scoring_norm(sequence, target.query, head);
    float excluded[kBlock] = {};
    if (target.excluded >= 0) query_block(sequence, target.excluded, head, block, excluded);
    query_block(sequence, target.query, head, block, values);
    for (int i = 0; i < kBlock; ++i) {
      values[i] = greater(lesser(gain * (values[i] + excluded[i]), kLargestValue), -kLargestValue);
    }
  }

  // The score comes from the columns that are not V, where there are any.
  MLA_PORTABLE int first_scoring_block() const {
    return geometry.op == MLA_OP_MLA ? lesser(geometry.v_dim, geometry.qk_dim - kBlock) / kBlock : 0;
  }

  MLA_PORTABLE bool is_planted(const RowPlace& place) const {
    return is_sink(place) || target_of(place.kv_len, place.position, row_seed(1, place)).query >= 0;
  }

 private:
  struct Target {
    int query = -1;
    int excluded = -1;  // a query that must not see the token, and would score it as high
  };

  MLA_PORTABLE uint64_t row_seed(int stream, const RowPlace& place) const {
    return mix(mix(mix(seed, stream), place.sequence),
               int64_t{place.position} * geometry.kv_heads + place.kv_head);
  }

  // The first token is no sink where it is planted as a new token or at the edge of a window.
  MLA_PORTABLE bool has_sink(const RowPlace& place) const {
    return sink_dot > 0 && place.sequence == 0 && place.kv_head == 0 && place.kv_len > q_len &&
           (geometry.window == 0 || place.kv_len < geometry.window) &&
           (geometry.chunk == 0 || place.kv_len < geometry.chunk);
  }
  MLA_PORTABLE bool is_sink(const RowPlace& place) const { return place.position == 0 && has_sink(place); }

  MLA_PORTABLE void sink_value_block(int block, float* values) const {
    for (int i = 0; i < kBlock; ++i) values[i] = block == 0 && i == 0 ? sink_column : 0;
  }

  // It is not the sink's head, unless there is no other.
  MLA_PORTABLE int planted_head(const RowPlace& place, int query, uint64_t token) const {
    const int group = group_size(geometry);
    const int spared = group > 1 && query == 0 && has_sink(place) ? 1 : 0;
    return place.kv_head * group + spared +
           static_cast<int>((token >> 8) % static_cast<uint32_t>(group - spared));
  }

  // The first key and the newest lie along the first head of every query, whose weight is large. So a query
  // chooses them unless its mask hides them.
  MLA_PORTABLE void indexer_key_block(const RowPlace& place, int block, float* values) const {
    if (place.position > 0 && place.position < place.kv_len - q_len)
      return normal_block(row_seed(1, place), block, values);
    for (int i = 0; i < kBlock; ++i) values[i] = 0;
    for (int query = 0; query < q_len; ++query) {
      float along[kBlock];
      query_block(place.sequence, query, 0, block, along);
      for (int i = 0; i < kBlock; ++i) values[i] += 2 * along[i];
    }
  }

  // `seen` counts from the first token that is seen, from which tiles and splits are whole numbers of 16
  // tokens. Smaller pages would make every token an edge.
  MLA_PORTABLE bool is_at_edge(int position, int seen) const {
    return (seen + 1) % 16 < 2 || (geometry.page_size > 16 && (position + 1) % geometry.page_size < 2);
  }

  // A plain causal mask of the local tokens would hide the last ones from the first query that sees them.
  MLA_PORTABLE Target target_under(const Mask& mask, int position, uint64_t token) const {
    int first = 0;
    while (first < q_len && mask.of_query(first).end <= position) ++first;
    int last = q_len - 1;
    while (last >= 0 && mask.of_query(last).begin > position) --last;
    if (first > last) return {};
    if (last + 1 < q_len && mask.of_query(last + 1).begin == position + 1) return {last, last + 1};
    if (position >= mask.kv_len - q_len) return {first, first - 1};
    if (mask.of_query(last).begin == position) return {last};
    if (!is_at_edge(position, position - mask.of_any().begin)) return {};
    return {first + static_cast<int>((token & 0xFF) % static_cast<uint32_t>(last - first + 1))};
  }

  MLA_PORTABLE Target target_of(int kv_len, int position, uint64_t token) const {
    if (geometry.chunk > 0 || geometry.non_causal != 0 || geometry.cp_size > 1)
      return target_under(Mask::of_generated(geometry, kv_len, q_len), position, token);
    const int as_new_token = position - (kv_len - q_len);
    if (as_new_token >= 0) return {as_new_token, as_new_token - 1};
    const int64_t as_window_start = int64_t{as_new_token} + geometry.window - 1;
    if (geometry.window > 0 && as_window_start >= 0 && as_window_start < q_len) {
      const int query = static_cast<int>(as_window_start);
      return {query, query + 1 < q_len ? query + 1 : -1};
    }
    const bool at_edge = is_at_edge(position, position - first_visible(kv_len - q_len, geometry.window));
    return at_edge ? Target{static_cast<int>((token & 0xFF) % static_cast<uint32_t>(q_len))} : Target{};
  }

  MLA_PORTABLE void normal_block(uint64_t row, int block, float* values) const {
    for (int i = 0; i < kBlock; i += 4) {
      const uint64_t bits = mix(row, block * kBlock + i);
      for (int j = 0; j < 4; ++j) values[i + j] = normals[(bits >> (16 * j)) % kNormalCount];
    }
  }

  // The squares of bf16 values are exact, so fusing them into the sum changes no bit.
  MLA_PORTABLE float scoring_norm(int sequence, int query, int head) const {
    float norm = 0;
    for (int block = first_scoring_block(); block < geometry.qk_dim / kBlock; ++block) {
      float values[kBlock];
      query_block(sequence, query, head, block, values);
      for (const float value : values) norm += value * value;
    }
    return norm;
  }
};

// Writes a Generator's data to device memory. Items are independent, for a loop or a grid to drive.
struct Fill {
  Generator generator;
  mla_sequences sequences;
  CacheSide keys;
  CacheSide values;
  void* queries;
  void* coarse_queries;  // may be null
  int32_t batch;
  int32_t longest;

  // Of the widest kind of row.
  MLA_PORTABLE int row_blocks() const { return greater(keys.format.blocks(), values.format.blocks()); }
  MLA_PORTABLE int64_t rows() const { return batch * sequence_rows(); }

  // Blocks [first, last) of a row. Each sequence has its rows of Q and then those of its tokens.
  MLA_PORTABLE void write(int64_t row, int first, int last) const {
    const int sequence = static_cast<int>(row / sequence_rows());
    const int64_t index = row % sequence_rows();
    if (index < query_rows()) return write_query(sequence, static_cast<int>(index), first, last);
    const int64_t cache_row = index - query_rows();
    write_cache(sequence, static_cast<int>(cache_row / token_rows()),
                static_cast<int>(cache_row % token_rows()), first, last);
  }

 private:
  MLA_PORTABLE int query_rows() const { return generator.q_len * generator.geometry.heads; }
  MLA_PORTABLE int token_rows() const {
    return generator.geometry.kv_heads * (values.format.dim > 0 ? 2 : 1);
  }
  MLA_PORTABLE int64_t sequence_rows() const { return query_rows() + int64_t{longest} * token_rows(); }

  MLA_PORTABLE void store_query(const float* block, void* codes, int64_t offset) const {
    const int q_dtype = generator.geometry.q_dtype;
    for (int i = 0; i < kBlock; ++i) {
      const uint16_t code = encode_query(q_dtype, block[i]);
      if (q_dtype == MLA_DTYPE_FP8) {
        static_cast<uint8_t*>(codes)[offset + i] = static_cast<uint8_t>(code);
      } else {
        static_cast<uint16_t*>(codes)[offset + i] = code;
      }
    }
  }

  MLA_PORTABLE void write_query(int sequence, int row, int first, int last) const {
    const mla_geometry& geometry = generator.geometry;
    const int blocks = keys.format.blocks();
    for (int block = first; block < lesser(last, blocks); ++block) {
      float query[kBlock];
      const int64_t offset = ((int64_t{sequence} * query_rows() + row) * blocks + block) * kBlock;
      generator.query_block(sequence, row / geometry.heads, row % geometry.heads, block, query);
      store_query(query, queries, offset);
      if (coarse_queries == nullptr) continue;
      Generator::coarsen(query);
      store_query(query, coarse_queries, offset);
    }
  }

  // A token has K for each KV head and then, in GQA, V for each.
  MLA_PORTABLE void write_cache(int sequence, int position, int row, int first, int last) const {
    const mla_geometry& geometry = generator.geometry;
    const int kv_len = stored_rows(geometry, sequences.kv_lens[sequence]);
    if (!Mask::of_generated(geometry, kv_len, generator.q_len).of_any().holds(position)) return;
    const Slot slot = find_slot(sequences, geometry.page_size, sequence, position);
    const Side side = row < geometry.kv_heads ? Side::kKey : Side::kValue;
    const int kv_head = row % geometry.kv_heads;
    const CacheSide& cache = side == Side::kKey ? keys : values;
    generator.encode(side, {sequence, kv_len, position, kv_head}, first, lesser(last, cache.format.blocks()),
                     const_cast<uint8_t*>(cache.codes_at(slot, kv_head)),
                     const_cast<uint8_t*>(cache.scales_at(slot, kv_head)));
  }
};

}  // namespace mla
