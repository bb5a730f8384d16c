#include "harness/verify/choices.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace mla {
namespace {

double key_product(const double* query, const double* key, ptrdiff_t dim) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (ptrdiff_t column = 0; column < dim; ++column) sum += query[column] * key[column];
  return sum;
}

// Marks the keys in `chosen`.
std::string fault_of_form(int page_size, std::span<const int32_t> positions, std::span<const int32_t> slots,
                          const Ranking& ranking, std::vector<bool>& chosen) {
  const size_t wanted = std::min(positions.size(), chosen.size());
  for (size_t place = 0; place < positions.size(); ++place) {
    const int32_t position = positions[place];
    if (place >= wanted) {
      if (position != -1 || slots[place] != -1)
        return fmt::format("has key {} and slot {} at place {}, where its {} keys are followed by -1",
                           position, slots[place], place, wanted);
      continue;
    }
    if (position == -1) return fmt::format("has -1 at place {}, and must choose {} keys", place, wanted);
    if (position < 0 || position >= std::ssize(chosen))
      return fmt::format("chose key {}, and sees only the first {}", position, chosen.size());
    if (chosen[position]) return fmt::format("chose key {} twice", position);
    chosen[position] = true;
    const int64_t slot = int64_t{ranking.pages[position / page_size]} * page_size + position % page_size;
    if (slots[place] != slot)
      return fmt::format("gave key {} the slot {}, not {}", position, slots[place], slot);
  }
  return {};
}

std::string fault_of_order(const std::vector<double>& logits, const std::vector<bool>& chosen,
                           const Gate& gate, Verdict& verdict) {
  std::optional<size_t> worst_taken;
  std::optional<size_t> best_left;
  for (size_t key = 0; key < logits.size(); ++key) {
    if (chosen[key] && (!worst_taken || logits[key] < logits[*worst_taken])) worst_taken = key;
    if (!chosen[key] && (!best_left || logits[key] > logits[*best_left])) best_left = key;
  }
  if (!worst_taken || !best_left || logits[*best_left] <= logits[*worst_taken]) return {};
  const double squares = std::inner_product(logits.begin(), logits.end(), logits.begin(), 0.0);
  const double error =
      (logits[*best_left] - logits[*worst_taken]) / std::sqrt(squares / static_cast<double>(logits.size()));
  verdict.rel_error = std::max(verdict.rel_error, error);
  if (error <= gate.tie_share) return {};
  return fmt::format("left out key {} of {}, whose logit is {:.6g}, for key {} with {:.6g}", *best_left,
                     logits.size(), logits[*best_left], *worst_taken, logits[*worst_taken]);
}

}  // namespace

void rank_in_fp64(const mla_geometry& geometry, const ReferenceSequence& sequence, Expected& expected) {
  const size_t first = expected.rankings.size();
  const int tokens_per_key = std::max(geometry.compress, 1);
  for (int later = sequence.q_len - 1; later >= 0; --later)
    expected.rankings.push_back(
        {std::vector<double>(std::max(sequence.kv_len - later, 0) / tokens_per_key), sequence.pages});
  const ptrdiff_t dim = geometry.qk_dim;
#pragma omp parallel for
  for (int position = 0; position < (sequence.q_len > 0 ? sequence.kv_len / tokens_per_key : 0); ++position) {
    std::array<double, kMaxDim> key;  // with its scale, which is not negative
    sequence.read(Side::kKey, position, 0, key.data());
    for (ptrdiff_t row = 0; row < ptrdiff_t{sequence.q_len} * geometry.heads; ++row) {
      std::vector<double>& logits = expected.rankings[first + row / geometry.heads].logits;
      if (position < std::ssize(logits))
        logits[position] +=
            sequence.weights[row] * std::max(key_product(&sequence.queries[row * dim], key.data(), dim), 0.0);
    }
  }
}

Verdict judge_choices(const mla_geometry& geometry, const Observed& observed,
                      const std::vector<Ranking>& rankings, const Gate& gate) {
  const size_t topk = geometry.topk;
  if (observed.positions.size() != rankings.size() * topk ||
      observed.slots.size() != observed.positions.size())
    return {"the output has the wrong size"};
  Verdict verdict;
  for (size_t token = 0; token < rankings.size(); ++token) {
    std::vector<bool> chosen(rankings[token].logits.size());
    std::string fault =
        fault_of_form(geometry.page_size, std::span(observed.positions).subspan(token * topk, topk),
                      std::span(observed.slots).subspan(token * topk, topk), rankings[token], chosen);
    if (fault.empty()) fault = fault_of_order(rankings[token].logits, chosen, gate, verdict);
    if (!fault.empty() && verdict.passed()) verdict.fault = fmt::format("checked token {} {}", token, fault);
  }
  return verdict;
}

}  // namespace mla
