#include "harness/inputs/synthetic.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <set>

#include "harness/inputs/listed_sequence.hpp"

namespace mla {
namespace {

// Precision `fast` has no sink: rounding Q moves so high a score, and with it the whole row, beyond its gate.
double sink_dot_of(const Problem& problem, double planted_dot) {
  const mla_geometry& geometry = problem.geometry;
  if (geometry.precision == MLA_PRECISION_FAST) return 0;
  // Where planted tokens share its row, each must still count for more than the sink's value.
  if (group_size(geometry) == 1) return planted_dot + 11 / problem.sm_scale;
  // It is 17 above the score of the root mean square weight.
  const double deviation = std::sqrt(geometry.qk_dim) * problem.sm_scale;
  const double typical = deviation * std::min(deviation, std::sqrt(2 * std::log(problem.kv_len)));
  return (typical + 17) / problem.sm_scale;
}

}  // namespace

const std::vector<float>& normal_quantiles() {
  static const std::vector<float> quantiles = [] {
    std::vector<float> values;
    for (int index = 0; index < kNormalCount; ++index) {
      double low = -8;
      double high = 8;
      while (high - low > 1e-9) {
        const double middle = (low + high) / 2;
        (std::erfc(-middle / std::numbers::sqrt2) / 2 < (index + 0.5) / kNormalCount ? low : high) = middle;
      }
      values.push_back(Bf16::decode(Bf16::encode(static_cast<float>(low))));
    }
    return values;
  }();
  return quantiles;
}

Generator make_generator(const Problem& problem, uint64_t seed) {
  const mla_geometry& geometry = problem.geometry;
  Generator generator{
      .geometry = geometry, .q_len = problem.q_len, .seed = seed, .normals = normal_quantiles().data()};
  // The largest of n normal values is about sqrt(2 ln n) deviations.
  const int64_t seen = std::max<int64_t>(listed_entries(geometry, problem.kv_len), 1);
  const double dot = std::sqrt(2 * std::log(seen) * geometry.qk_dim) + 1 / problem.sm_scale;
  const int scoring_columns = geometry.qk_dim - generator.first_scoring_block() * kBlock;
  generator.planted_dot = static_cast<float>(std::min(dot, 3.0 * scoring_columns));
  generator.sink_dot = static_cast<float>(sink_dot_of(problem, generator.planted_dot));
  generator.sink_column = kSinkValue * std::sqrt(static_cast<float>(geometry.v_dim));
  const bool scaled = format_of(geometry.kv_format).scaling == Scaling::kPerTensor;
  generator.key_scale = scaled ? tensor_scale(geometry.kv_format, kLargestValue) : 1;
  // Unlike K's, so that a kernel cannot mix the two up. It still holds every normal value.
  generator.value_scale = scaled ? tensor_scale(geometry.kv_format, 5) : 1;
  return generator;
}

std::vector<float> sink_logits(const Problem& problem) {
  constexpr int kHeadWithout = 2;
  const mla_geometry& geometry = problem.geometry;
  const double log_count = std::log(std::max<int64_t>(listed_entries(geometry, problem.kv_len), 1));
  // Q's type must still hold the output of a row with one low score.
  const double headroom = geometry.q_dtype == MLA_DTYPE_FP16 ? 6 : 50;
  std::vector<float> logits;
  Random random(geometry.heads);
  for (int head = 0; geometry.sinks != 0 && head < geometry.heads; ++head) {
    const double deviation =
        is_sparse(geometry) && is_flat_head(head) ? 0 : std::sqrt(geometry.qk_dim) * problem.sm_scale;
    const double typical = std::min(log_count + deviation * deviation / 2,
                                    std::max(log_count, deviation * std::sqrt(2 * log_count)));
    const double logit = std::min(typical, headroom - 5 * deviation) + 2 * random.unit() - 1;
    // Models store them in bf16, and some kernels take no others. The edge calls have all of fp32's bits.
    const auto value = static_cast<float>(logit);
    const float stored = problem.lists == kIrregularLists ? value : Bf16::decode(Bf16::encode(value));
    logits.push_back(head == kHeadWithout ? -INFINITY : stored);
  }
  return logits;
}

std::vector<float> indexer_weights(const Problem& problem, int sequence) {
  constexpr float kFirstHead = 2.5F;
  std::vector<float> weights;
  Random random(mix(sequence, problem.geometry.heads));
  for (int row = 0; row < problem.q_len * problem.geometry.heads; ++row) {
    const bool is_first = row % problem.geometry.heads == 0;
    weights.push_back(kQueryScale * (is_first ? kFirstHead : normal_quantiles()[random.below(kNormalCount)]));
  }
  return weights;
}

std::vector<int32_t> stored_lengths(const Problem& problem) {
  std::vector<int32_t> lengths = problem.kv_lens();
  for (int32_t& length : lengths) length = stored_rows(problem.geometry, length);
  return lengths;
}

PageTable page_table_of(const Problem& problem) {
  return shuffle_pages(stored_lengths(problem), problem.geometry.page_size,
                       mix(problem.batch, problem.kv_len));
}

int64_t pages_needed(const std::vector<int32_t>& kv_lens, int page_size) {
  int64_t pages = 1;
  for (const int64_t length : kv_lens) pages += ceil_div<int64_t>(length, page_size);
  return pages;
}

PageTable shuffle_pages(const std::vector<int32_t>& kv_lens, int page_size, uint64_t seed) {
  const int64_t width = std::max<int64_t>(ceil_div<int64_t>(std::ranges::max(kv_lens), page_size), 1);
  PageTable table{width, pages_needed(kv_lens, page_size), std::vector<int32_t>(kv_lens.size() * width, -1)};
  std::vector<int32_t> pages(table.pages - 1);
  std::iota(pages.begin(), pages.end(), 1);
  Random(seed).shuffle(pages);
  auto next = pages.begin();
  for (int64_t sequence = 0; sequence < std::ssize(kv_lens); ++sequence) {
    const auto count = ceil_div<int64_t>(kv_lens[sequence], page_size);
    std::copy_n(next, count, table.entries.begin() + sequence * width);
    next += count;
  }
  return table;
}

std::vector<int32_t> sample_sequences(const Problem& problem, uint64_t seed, size_t most) {
  constexpr double kMultiplyAddBudget = 5e8;
  constexpr size_t kLeast = 4;
  const std::vector<int32_t> lengths = problem.kv_lens();
  const double affordable = kMultiplyAddBudget / problem.multiply_adds() * problem.batch;
  const auto count = std::min(
      {static_cast<size_t>(std::clamp<double>(affordable, kLeast, kMostSampled)), lengths.size(), most});
  std::set<int32_t> chosen{0, problem.batch - 1,
                           static_cast<int32_t>(std::ranges::max_element(lengths) - lengths.begin())};
  for (Random random(seed); chosen.size() < count;) chosen.insert(random.below(problem.batch));
  return {chosen.begin(), chosen.end()};
}

}  // namespace mla
