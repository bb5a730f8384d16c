#include "harness/verify/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/inputs/listed_sequence.hpp"
#include "harness/inputs/synthetic.hpp"
#include "spec/features.hpp"

namespace mla {
namespace {

// Tokens are taken a few at a time, so that a row of Q or of the sums is read once for all of them.
constexpr ptrdiff_t kGroup = 8;

#if defined(__x86_64__) && !defined(__clang__)  // Clang refuses to clone a flattened function.
#define MLA_WIDEST_VECTORS __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define MLA_WIDEST_VECTORS
#endif

// dots[row][token] = queries[row][:] . keys[:][token]
MLA_WIDEST_VECTORS void dot_group(const double* queries, ptrdiff_t rows, const double* keys, ptrdiff_t dim,
                                  double* dots) {
  constexpr ptrdiff_t kChains = 4;  // which divides every dim
  for (ptrdiff_t row = 0; row < rows; ++row) {
    double sums[kChains][kGroup] = {};
    for (ptrdiff_t column = 0; column < dim; column += kChains) {
#pragma GCC unroll 4
      for (ptrdiff_t chain = 0; chain < kChains; ++chain) {
#pragma omp simd
        for (ptrdiff_t token = 0; token < kGroup; ++token) {
          sums[chain][token] += queries[row * dim + column + chain] * keys[(column + chain) * kGroup + token];
        }
      }
    }
    for (ptrdiff_t token = 0; token < kGroup; ++token) {
      dots[row * kGroup + token] = sums[0][token] + sums[1][token] + sums[2][token] + sums[3][token];
    }
  }
}

// sums[:] += weights[:] . values[:][:v_dim]
MLA_WIDEST_VECTORS void add_group(const double* weights, const double* values, ptrdiff_t dim, ptrdiff_t v_dim,
                                  double* sums) {
#pragma omp simd
  for (ptrdiff_t column = 0; column < v_dim; ++column) {
    double sum = sums[column];
#pragma GCC unroll 8
    for (ptrdiff_t token = 0; token < kGroup; ++token) sum += weights[token] * values[token * dim + column];
    sums[column] = sum;
  }
}

// Turns each row's scores into probabilities, and returns its log-sum-exp.
std::vector<double> normalise(std::vector<double>& scores, ptrdiff_t rows, ptrdiff_t tokens) {
  std::vector<double> lses(rows, -INFINITY);
#pragma omp parallel for
  for (ptrdiff_t row = 0; row < rows; ++row) {
    double* first = scores.data() + row * tokens;
    const double peak = tokens == 0 ? -INFINITY : *std::max_element(first, first + tokens);
    double total = 0;
    for (ptrdiff_t token = 0; token < tokens; ++token) {
      first[token] = peak == -INFINITY ? 0 : std::exp(first[token] - peak);
      total += first[token];
    }
    if (total == 0) continue;
    for (ptrdiff_t token = 0; token < tokens; ++token) first[token] /= total;
    lses[row] = peak + std::log(total);
  }
  return lses;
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
  decode_row(format, codes, scales.data(), generator.scale_of(side), row);
}

// The rows of one KV head's query heads, for which `queries` is [query][head of the KV head][qk_dim].
Expected attend_one_head(const mla_geometry& geometry, double sm_scale, const ReferenceSequence& sequence,
                         int kv_head, const std::vector<double>& queries) {
  const ptrdiff_t heads = geometry.heads / geometry.kv_heads;
  const ptrdiff_t rows = sequence.q_len * heads;
  const ptrdiff_t dim = geometry.qk_dim;
  const ptrdiff_t v_dim = geometry.v_dim;
  const ptrdiff_t window = geometry.window > 0 ? geometry.window : MLA_MAX_KV_LEN;
  const ptrdiff_t first_query = sequence.kv_len - sequence.q_len;
  const ptrdiff_t begin = std::max<ptrdiff_t>(first_query - window + 1, 0);
  const ptrdiff_t tokens = rows == 0 ? 0 : round_up(sequence.kv_len - begin, kGroup);
  // Past the sequence's end a group holds zeros, which no query sees.
  const auto read_group = [&](Side side, ptrdiff_t first, std::vector<double>& group) {
    const ptrdiff_t width = std::ssize(group) / kGroup;
    for (ptrdiff_t token = 0; token < kGroup; ++token) {
      const ptrdiff_t position = begin + first + token;
      if (position < sequence.kv_len) {
        sequence.read(side, static_cast<int>(position), kv_head, &group[token * width]);
      } else {
        std::fill_n(&group[token * width], width, 0.0);
      }
    }
  };

  std::vector<double> weights(rows * tokens);
#pragma omp parallel
  {
    std::vector<double> keys(kGroup * dim);
    std::vector<double> transposed(kGroup * dim);
    std::vector<double> dots(kGroup * rows);
#pragma omp for
    for (ptrdiff_t first = 0; first < tokens; first += kGroup) {
      read_group(Side::kKey, first, keys);
      for (ptrdiff_t i = 0; i < kGroup * dim; ++i) transposed[i] = keys[i % kGroup * dim + i / kGroup];
      dot_group(queries.data(), rows, transposed.data(), dim, dots.data());
      for (ptrdiff_t row = 0; row < rows; ++row) {
        const ptrdiff_t position = first_query + row / heads;
        for (ptrdiff_t token = first; token < first + kGroup; ++token) {
          const ptrdiff_t distance = position - (begin + token);
          const double score = score_of(geometry, sm_scale, dots[row * kGroup + token - first]);
          const bool seen = distance >= 0 && distance < window && !sequence.skips(token);
          weights[row * tokens + token] = seen ? score : -INFINITY;
        }
      }
    }
  }
  Expected expected{std::vector<double>(rows * v_dim), normalise(weights, rows, tokens)};

  const Side value_side = geometry.op == MLA_OP_MLA ? Side::kKey : Side::kValue;
  const ptrdiff_t value_width = row_format(geometry, value_side).dim;
#pragma omp parallel
  {
    std::vector<double> values(kGroup * value_width);
    std::vector<double> sums(rows * v_dim);
#pragma omp for
    for (ptrdiff_t first = 0; first < tokens; first += kGroup) {
      read_group(value_side, first, values);
      for (ptrdiff_t row = 0; row < rows; ++row)
        add_group(&weights[row * tokens + first], values.data(), value_width, v_dim, &sums[row * v_dim]);
    }
#pragma omp critical
    for (size_t i = 0; i < sums.size(); ++i) expected.out[i] += sums[i];
  }
  return expected;
}

ReferenceSequence dense_sequence(const Generator& generator, int index, int kv_len, QueryKind kind) {
  const mla_geometry& geometry = generator.geometry;
  ReferenceSequence sequence{kv_len, generator.q_len, {}, {}};
  for (int row = 0; row < generator.q_len * geometry.heads; ++row) {
    for (int block = 0; block < geometry.qk_dim / kBlock; ++block) {
      std::array<float, kBlock> values{};
      generator.query_block(index, row / geometry.heads, row % geometry.heads, block, values.data());
      if (kind == QueryKind::kCoarse) Generator::coarsen(values.data());
      for (const float value : values)
        sequence.queries.push_back(decode_half(geometry.q_dtype, encode_half(geometry.q_dtype, value)));
    }
  }
  sequence.read = [=](Side side, int position, int kv_head, double* row) {
    generate_row(generator, side, {index, kv_len, position, kv_head}, row);
  };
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

// With the caches stored in `kv_format`.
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
      tokens[query].queries.push_back(decode_half(geometry.q_dtype, code));
    std::vector<std::span<const int32_t>> lists{source->lists(0)[query]};
    if (cache_count(geometry) == 2) lists.emplace_back(source->lists(1)[query]);
    read_through_lists(tokens[query], lists, geometry.qk_dim, read);
  }
  return tokens;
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

// The result of the first sequence with a bf16 cache. A packed format alone may be what makes a layer sparse.
Expected expected_in_bf16(Problem problem, uint64_t seed) {
  if (!is_sparse(problem.geometry)) {
    problem.geometry.kv_format = MLA_KV_BF16;
    return expected_of(problem, seed, {0}, QueryKind::kNormal);
  }
  Expected expected;
  for (ReferenceSequence& token :
       listed_tokens(problem, seed, 0, problem.kv_lens()[0], QueryKind::kNormal, MLA_KV_BF16)) {
    token.sinks = sink_logits(problem);
    attend_in_fp64(problem.geometry, static_cast<float>(problem.sm_scale), token, expected);
  }
  return expected;
}

}  // namespace

double score_of(const mla_geometry& geometry, double sm_scale, double product) {
  const double score = sm_scale * product;
  return geometry.soft_cap > 0 ? geometry.soft_cap * std::tanh(score / geometry.soft_cap) : score;
}

mla_geometry as_masked(mla_geometry geometry) {
  if (is_sparse(geometry)) geometry.window = 0;
  return geometry;
}

void attend_in_fp64(const mla_geometry& geometry, double sm_scale, const ReferenceSequence& sequence,
                    Expected& expected) {
  // Otherwise a kernel that ignores a new field would pass.
  static const Features known(MLA_BASIC_FEATURES " sinks topk compress fp8_dsv32 fp8_dsv4");
  if (const auto refusal = known.refusal(geometry))
    fail(MLA_ERROR_UNSUPPORTED, "the reference {}, so no kernel can be validated", *refusal);
  const ptrdiff_t heads = geometry.heads / geometry.kv_heads;
  const ptrdiff_t dim = geometry.qk_dim;
  const ptrdiff_t v_dim = geometry.v_dim;
  const ptrdiff_t rows_before = std::ssize(expected.lse);
  expected.lse.resize(rows_before + ptrdiff_t{sequence.q_len} * geometry.heads);
  expected.out.resize(expected.lse.size() * v_dim);
  for (int kv_head = 0; kv_head < geometry.kv_heads; ++kv_head) {
    const auto first_row = [&](ptrdiff_t query) { return query * geometry.heads + kv_head * heads; };
    std::vector<double> queries;
    for (ptrdiff_t query = 0; query < sequence.q_len; ++query)
      std::copy_n(&sequence.queries[first_row(query) * dim], heads * dim, std::back_inserter(queries));
    const Expected part = attend_one_head(as_masked(geometry), sm_scale, sequence, kv_head, queries);
    for (ptrdiff_t query = 0; query < sequence.q_len; ++query) {
      const ptrdiff_t row = rows_before + first_row(query);
      std::copy_n(&part.lse[query * heads], heads, &expected.lse[row]);
      std::copy_n(&part.out[query * heads * v_dim], heads * v_dim, &expected.out[row * v_dim]);
    }
  }
  for (ptrdiff_t row = rows_before; geometry.sinks != 0 && row < std::ssize(expected.lse); ++row) {
    if (expected.lse[row] == -INFINITY) continue;
    const double share = 1 / (1 + std::exp(sequence.sinks.at(row % geometry.heads) - expected.lse[row]));
    for (double& value : std::span(expected.out).subspan(row * v_dim, v_dim)) value *= share;
  }
}

ReferenceSequence reference_sequence(const Case& data, int index) {
  const mla_geometry& geometry = data.geometry;
  const int64_t token_values = int64_t{geometry.heads} * geometry.qk_dim;
  ReferenceSequence sequence{data.kv_lens[index], data.qo_indptr[index + 1] - data.qo_indptr[index], {}, {}};
  for (int64_t i = data.qo_indptr[index] * token_values; i < data.qo_indptr[index + 1] * token_values; ++i)
    sequence.queries.push_back(decode_half(geometry.q_dtype, data.q[i]));
  sequence.sinks = data.sinks;
  if (is_sparse(geometry)) {
    read_stored_lists(sequence, data, index);
    return sequence;
  }
  sequence.read = [&data, &geometry, index](Side side, int position, int kv_head, double* row) {
    const int64_t page = data.block_table[index * data.table_width() + position / geometry.page_size];
    const int64_t slot = page * geometry.page_size + position % geometry.page_size;
    const int64_t stored_row = slot * geometry.kv_heads + kv_head;
    const RowFormat format = row_format(geometry, side);
    const StoredRows& stored = side == Side::kKey ? data.k : data.v;
    float scale = 1;
    if (format.scaling == Scaling::kPerTensor) std::memcpy(&scale, stored.scales.data(), sizeof scale);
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
          : std::vector{dense_sequence(make_generator(problem, seed), index, kv_len, kind)};
  for (ReferenceSequence& sequence : sequences) sequence.sinks = sink_logits(problem);
  return sequences;
}

Expected expected_of(const Case& data) {
  Expected expected;
  for (int index = 0; index < std::ssize(data.kv_lens); ++index)
    attend_in_fp64(data.geometry, data.sm_scale, reference_sequence(data, index), expected);
  return expected;
}

Expected expected_of(const Problem& problem, uint64_t seed, const std::vector<int32_t>& sequences,
                     QueryKind kind) {
  const std::vector<int32_t> kv_lens = problem.kv_lens();
  Expected expected;
  for (const int32_t index : sequences) {
    for (const ReferenceSequence& sequence : reference_sequences(problem, seed, index, kv_lens[index], kind))
      attend_in_fp64(problem.geometry, static_cast<float>(problem.sm_scale), sequence, expected);
  }
  return expected;
}

double format_loss(const Problem& problem, uint64_t seed, const Expected& expected) {
  if (problem.geometry.kv_format == MLA_KV_BF16) return 0;
  const std::vector<double> ideal = expected_in_bf16(problem, seed).out;
  double distance = 0;
  for (size_t i = 0; i < ideal.size(); ++i)
    distance += (expected.out[i] - ideal[i]) * (expected.out[i] - ideal[i]);
  return distance == 0
             ? 0
             : std::sqrt(distance / std::inner_product(ideal.begin(), ideal.end(), ideal.begin(), 0.0));
}

}  // namespace mla
