#include "kernels/rules.hpp"

#include <algorithm>
#include <bit>

#include "kernels/common/segment.hpp"
#include "spec/sparsity.hpp"

namespace mla {
namespace {

int next_power_of_two(int value) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(value))); }

RuleChoice splitk(int splits) { return {"splitk", {{"splits", std::clamp(splits, 1, kMaxSplits)}}}; }
RuleChoice persistent(int splits) { return {"persistent", {{"max_splits", splits}}}; }

// The count that best trades filling the last wave against a fixed cost for each split.
int efficient_splits(int units, int tasks, int kv_len) {
  constexpr double kSplitCostTokens = 84.1;
  int best = 1;
  double best_merit = 0;
  for (int splits = 1; splits <= std::min(32, kv_len / 128); ++splits) {
    const int64_t ctas = int64_t{tasks} * splits;
    const double fill = static_cast<double>(ctas) / static_cast<double>(round_up<int64_t>(ctas, units));
    const double merit = fill * kv_len / (kv_len + kSplitCostTokens * splits);
    if (merit > best_merit) {
      best = splits;
      best_merit = merit;
    }
  }
  return best;
}

}  // namespace

RuleChoice apply_rule(Rule rule, int units, int batch, int kv_len, const mla_geometry& geometry) {
  const int tasks = batch * geometry.kv_heads;
  kv_len = static_cast<int>(std::min<int64_t>(listed_entries(geometry, kv_len), MLA_MAX_KV_LEN));
  if (is_indexer(geometry)) return persistent(kMaxSplits);  // None of the rules is about one.
  if (rule == Rule::kFixed32) return persistent(32);
  if (rule == Rule::kVllm) return splitk(std::min(next_power_of_two(kv_len / 512), 2 * units));
  if (batch <= 4 && !has_lists(geometry)) return {"bmm", {}};
  if (kv_len <= 2048)
    return splitk(std::min({next_power_of_two(std::max(units, 256) / tasks), 32, kv_len / 64}));
  return persistent(efficient_splits(units, tasks, kv_len));
}

}  // namespace mla
