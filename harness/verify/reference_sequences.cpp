// The reference's inputs, decoded from a case or generated again from a seed.
#include "harness/inputs/listed_sequence.hpp"
#include "harness/inputs/synthetic.hpp"
#include "harness/verify/reference.hpp"
#include "harness/verify/widest_vectors.hpp"

namespace mla {
namespace {

// An indexer's weights hold the scale of its Q.
double generated_query(const mla_geometry& geometry, uint16_t code) {
  return double{decode_query(geometry.q_dtype, code)} *
         (is_indexer(geometry) ? 1 : query_scale(geometry.q_dtype));
}

template <typename T>
std::vector<T> slice_of(const std::vector<T>& values, int64_t unit, int64_t first, int64_t count) {
  return {values.begin() + first * unit, values.begin() + (first + count) * unit};
}

// `scale` is the tensor's.
void decode_row(const RowFormat& format, const uint8_t* codes, const uint8_t* scales, float scale,
                double* row) {
  static const std::array<float, 256> fp8_values = [] {  // The commonest format, and the slowest to decode.
    std::array<float, 256> values{};
    for (size_t code = 0; code < values.size(); ++code)
      values.at(code) = Fp8::decode(static_cast<uint8_t>(code));
    return values;
  }();
  if (format.scaling == Scaling::kPacked) {
    for (int column = 0; column < format.dim; ++column)
      row[column] = decode_packed_value(format.codec, codes, scales, column);
    return;
  }
  if (format.scaling == Scaling::kPerToken) std::memcpy(&scale, scales, sizeof scale);
  for (int column = 0; column < format.dim; ++column) {
    row[column] =
        double{scale} * (format.codec == MLA_KV_FP8 ? fp8_values[codes[column]]
                                                    : decode_value(format.codec, codes, scales, column));
  }
}

MLA_WIDEST_VECTORS __attribute__((flatten)) void generate_row(const Generator& generator, Side side,
                                                              const RowPlace& place, double* row) {
  const RowFormat format = row_format(generator.geometry, side);
  std::array<uint16_t, kMaxDim> storage;
  std::array<uint8_t, kMaxDim / kBlock> scales;
  auto* codes = reinterpret_cast<uint8_t*>(storage.data());
  generator.encode(side, place, 0, format.blocks(), codes, scales.data());
  decode_row(format, codes, scales.data(), generator.scale_of(side, place.kv_head), row);
}

ReferenceSequence dense_sequence(const Problem& problem, uint64_t seed, int index, int kv_len,
                                 QueryKind kind) {
  const Generator generator = make_generator(problem, seed);
  const mla_geometry& geometry = generator.geometry;
  ReferenceSequence sequence{kv_len, generator.q_len, {}, {}};
  for (int row = 0; row < generator.q_len * geometry.heads; ++row) {
    for (int block = 0; block < geometry.qk_dim / kBlock; ++block) {
      std::array<float, kBlock> values{};
      generator.query_block(index, row / geometry.heads, row % geometry.heads, block, values.data());
      if (kind == QueryKind::kCoarse) Generator::coarsen(values.data());
      for (const float value : values)
        sequence.queries.push_back(generated_query(geometry, encode_query(geometry.q_dtype, value)));
    }
  }
  sequence.read = [=, rows = stored_rows(geometry, kv_len)](Side side, int position, int kv_head,
                                                            double* row) {
    generate_row(generator, side, {index, rows, position, kv_head}, row);
  };
  sequence.global_len = RankShare::of(geometry).usual_global_len(kv_len);
  if (geometry.index_block > 0) sequence.blocks = draw_blocks(problem, index, kv_len);
  if (!is_indexer(geometry)) return sequence;
  sequence.weights = indexer_weights(problem, index);
  const PageTable table = page_table_of(problem);
  sequence.pages = slice_of(table.entries, table.width, index, 1);
  return sequence;
}

// `read(cache, entry, row)` decodes what a list names.
template <typename Read>
void read_through_lists(ReferenceSequence& token, const std::vector<std::span<const int32_t>>& lists, int dim,
                        const Read& read) {
  for (const auto& list : lists) token.listed.insert(token.listed.end(), list.begin(), list.end());
  token.kv_len = static_cast<int>(token.listed.size());
  token.first_list_length = static_cast<int>(lists.front().size());
  token.read = [=, listed = token.listed, first = token.first_list_length](Side, int position, int,
                                                                           double* row) {
    std::fill_n(row, dim, 0.0);
    if (listed[position] >= 0) read(position < first ? 0 : 1, listed[position], row);
  };
}

void read_stored_lists(ReferenceSequence& token, const Case& data, int index) {
  std::vector<std::span<const int32_t>> lists;
  lists.reserve(data.listed.size());
  for (const StoredCache& cache : data.listed)
    lists.push_back(
        std::span(cache.indices).subspan(static_cast<size_t>(index) * cache.width, cache.length(index)));
  read_through_lists(token, lists, data.geometry.qk_dim, [&data](int which, int32_t number, double* row) {
    const StoredCache& cache = data.listed[which];
    const CacheSide side =
        side_of_pages(data.geometry, cache.pages.data(), cache.page_size, cache.page_bytes);
    const Slot slot{number / cache.page_size, number % cache.page_size};
    decode_row(side.format, side.codes_at(slot, 0), side.scales_at(slot, 0), cache.scale, row);
  });
}

}  // namespace

std::vector<ReferenceSequence> listed_tokens(const Problem& problem, uint64_t seed, int index, int kv_len,
                                             QueryKind kind, int kv_format) {
  const mla_geometry& geometry = problem.geometry;
  const auto source = std::make_shared<const ListedSequence>(problem, seed, index, kv_len);
  const RowFormat format = row_format(kv_format, Side::kKey, geometry.qk_dim);
  const auto read = [=](int cache, int32_t entry, double* row) {
    std::array<uint16_t, kMaxDim> storage;
    auto* codes = reinterpret_cast<uint8_t*>(storage.data());
    uint8_t* scales = codes + packed_scales_offset(kv_format, 1);
    source->encode(kv_format, cache, entry, codes, scales);
    decode_row(format, codes, scales, listed_cache_scale(kv_format, cache), row);
  };
  const std::vector<uint16_t> queries = source->queries(kind);
  const size_t token_values = queries.size() / problem.q_len;
  std::vector<ReferenceSequence> tokens(problem.q_len, {0, 1, {}, {}});
  for (size_t query = 0; query < tokens.size(); ++query) {
    for (const uint16_t code : std::span(queries).subspan(query * token_values, token_values))
      tokens[query].queries.push_back(generated_query(geometry, code));
    std::vector<std::span<const int32_t>> lists{source->lists(0)[query]};
    if (cache_count(geometry) == 2) lists.emplace_back(source->lists(1)[query]);
    read_through_lists(tokens[query], lists, geometry.qk_dim, read);
  }
  return tokens;
}

ReferenceSequence reference_sequence(const Case& data, int index) {
  const mla_geometry& geometry = data.geometry;
  const int64_t token_values = int64_t{geometry.heads} * geometry.qk_dim;
  ReferenceSequence sequence{data.kv_lens[index], data.qo_indptr[index + 1] - data.qo_indptr[index], {}, {}};
  for (int64_t i = data.qo_indptr[index] * token_values; i < data.qo_indptr[index + 1] * token_values; ++i)
    sequence.queries.push_back(double{decode_query(geometry.q_dtype, data.q[i])} * data.q_scale);
  sequence.sinks = data.sinks;
  if (is_sparse(geometry)) {
    read_stored_lists(sequence, data, index);
    return sequence;
  }
  if (!data.global_lens.empty()) sequence.global_len = data.global_lens[index];
  const int64_t token_blocks = int64_t{data.blocks.width} * std::max(geometry.index_lists, 1);
  sequence.blocks = {data.blocks.width,
                     slice_of(data.blocks.blocks, token_blocks, data.qo_indptr[index], sequence.q_len)};
  if (is_indexer(geometry)) {
    sequence.weights = slice_of(data.weights, geometry.heads, data.qo_indptr[index], sequence.q_len);
    sequence.pages = slice_of(data.block_table, data.table_width(), index, 1);
  }
  sequence.read = [&data, &geometry, index](Side side, int position, int kv_head, double* row) {
    const int64_t page = data.block_table[index * data.table_width() + position / geometry.page_size];
    if (is_indexer(geometry)) {
      const CacheSide keys =
          side_of_pages(geometry, data.k.codes.data(), geometry.page_size, data.k.page_bytes);
      const Slot slot{page, position % geometry.page_size};
      return decode_row(keys.format, keys.codes_at(slot, 0), keys.scales_at(slot, 0), 1, row);
    }
    const int64_t slot = page * geometry.page_size + position % geometry.page_size;
    const int64_t stored_row = slot * geometry.kv_heads + kv_head;
    const RowFormat format = row_format(geometry, side);
    const StoredRows& stored = side == Side::kKey ? data.k : data.v;
    float scale = 1;
    if (format.scaling == Scaling::kPerTensor)
      std::memcpy(&scale, &stored.scales[geometry.head_scales != 0 ? kv_head * sizeof scale : 0],
                  sizeof scale);
    decode_row(format, stored.codes.data() + stored_row * format.bytes(),
               stored.scales.data() + stored_row * stored.scale_row_bytes, scale, row);
  };
  return sequence;
}

std::vector<ReferenceSequence> reference_sequences(const Problem& problem, uint64_t seed, int index,
                                                   int kv_len, QueryKind kind) {
  std::vector<ReferenceSequence> sequences =
      is_sparse(problem.geometry)
          ? listed_tokens(problem, seed, index, kv_len, kind, problem.geometry.kv_format)
          : std::vector{dense_sequence(problem, seed, index, kv_len, kind)};
  const std::vector<float> sinks = sink_logits(problem);
  for (ReferenceSequence& sequence : sequences) sequence.sinks = sinks;
  return sequences;
}

}  // namespace mla
