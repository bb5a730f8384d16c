#include "harness/verify/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/inputs/synthetic.hpp"
#include "harness/verify/choices.hpp"
#include "harness/verify/sight.hpp"
#include "harness/verify/widest_vectors.hpp"
#include "spec/features.hpp"

namespace mla {
namespace {

// Tokens are taken a few at a time, so that a row of Q or of the sums is read once for all of them.
constexpr ptrdiff_t kGroup = 8;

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

// The rows of one KV head's query heads, for which `queries` is [query][head of the KV head][qk_dim].
Expected attend_one_head(const mla_geometry& geometry, double sm_scale, const ReferenceSequence& sequence,
                         int kv_head, const std::vector<double>& queries) {
  const ptrdiff_t heads = geometry.heads / geometry.kv_heads;
  const ptrdiff_t rows = sequence.q_len * heads;
  const ptrdiff_t dim = geometry.qk_dim;
  const ptrdiff_t v_dim = geometry.v_dim;
  const Sight sight(geometry, sequence);
  const ptrdiff_t begin = sight.first_position();
  const ptrdiff_t tokens = rows == 0 ? 0 : round_up(sequence.kv_len - begin, kGroup);
  // A token that no query sees is not read, and holds zeros. False if the group has no other.
  const auto read_group = [&](Side side, ptrdiff_t first, std::vector<double>& group) {
    const ptrdiff_t width = std::ssize(group) / kGroup;
    bool has_any = false;
    for (ptrdiff_t token = 0; token < kGroup; ++token) {
      const auto position = static_cast<int>(begin + first + token);
      int query = sequence.q_len - 1;
      while (query >= 0 && sight.times_seen(query, kv_head, position) == 0) --query;
      if (query >= 0) {
        sequence.read(side, position, kv_head, &group[token * width]);
        has_any = true;
      } else {
        std::fill_n(&group[token * width], width, 0.0);
      }
    }
    return has_any;
  };

  std::vector<double> weights(rows * tokens, -INFINITY);
#pragma omp parallel
  {
    std::vector<double> keys(kGroup * dim);
    std::vector<double> transposed(kGroup * dim);
    std::vector<double> dots(kGroup * rows);
#pragma omp for
    for (ptrdiff_t first = 0; first < tokens; first += kGroup) {
      if (!read_group(Side::kKey, first, keys)) continue;
      for (ptrdiff_t i = 0; i < kGroup * dim; ++i) transposed[i] = keys[i % kGroup * dim + i / kGroup];
      dot_group(queries.data(), rows, transposed.data(), dim, dots.data());
      for (int query = 0; query < sequence.q_len; ++query) {
        for (ptrdiff_t token = first; token < first + kGroup; ++token) {
          const int times = sight.times_seen(query, kv_head, static_cast<int>(begin + token));
          const double gain = times > 1 ? std::log(times) : 0;
          for (ptrdiff_t row = query * heads; times > 0 && row < (query + 1) * heads; ++row)
            weights[row * tokens + token] =
                score_of(geometry, sm_scale, dots[row * kGroup + token - first]) + gain;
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
      if (!read_group(value_side, first, values)) continue;
      for (ptrdiff_t row = 0; row < rows; ++row)
        add_group(&weights[row * tokens + first], values.data(), value_width, v_dim, &sums[row * v_dim]);
    }
#pragma omp critical
    for (size_t i = 0; i < sums.size(); ++i) expected.out[i] += sums[i];
  }
  return expected;
}

// The result of the first sequence with a bf16 cache. A packed format alone may be what makes a layer sparse.
Expected expected_in_bf16(Problem problem, uint64_t seed) {
  if (!is_sparse(problem.geometry)) {
    problem.geometry.kv_format = MLA_KV_BF16;
    problem.geometry.head_scales = 0;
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

void attend_in_fp64(const mla_geometry& geometry, double sm_scale, const ReferenceSequence& sequence,
                    Expected& expected) {
  // Otherwise a kernel that ignores a new field would pass.
  static const Features known(MLA_BASIC_FEATURES
                              " sinks topk compress fp8_dsv32 fp8_dsv4 chunk non_causal q_fp8 head_scales"
                              " index_block index_lists cp_size cp_rank cp_interleave indexer fp8_indexer");
  if (const auto refusal = known.refusal(geometry))
    fail(MLA_ERROR_UNSUPPORTED, "the reference {}, so no kernel can be validated", *refusal);
  if (is_indexer(geometry)) return rank_in_fp64(geometry, sequence, expected);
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
    const Expected part = attend_one_head(geometry, sm_scale, sequence, kv_head, queries);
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
