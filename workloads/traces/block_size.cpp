#include "workloads/traces/block_size.hpp"

#include <algorithm>
#include <bit>

namespace mla {

void BlockSizeEvidence::add(int32_t prompt_tokens, int64_t ids) {
  if (ids == 0) return;
  ++prompts_;
  least_ = std::max(least_, (prompt_tokens + ids - 1) / ids);
  if (ids > 1) most_ = std::min(most_, (prompt_tokens - 1) / (ids - 1));
  for (int power = 0; power <= kMostDoublings; ++power) {
    const bool covers = ids == (prompt_tokens + (1 << power) - 1) >> power;
    by_power_of_two_.at(power).fitting += covers || ids == prompt_tokens >> power ? 1 : 0;
    by_power_of_two_.at(power).covering += covers ? 1 : 0;
  }
}

std::optional<int32_t> BlockSizeEvidence::fitting_size() const {
  if (prompts_ == 0) return std::nullopt;
  if (least_ == most_) return static_cast<int32_t>(least_);
  const int32_t best = 1 << (std::ranges::max_element(by_power_of_two_) - by_power_of_two_.begin());
  return fits(best) ? std::optional(best) : std::nullopt;
}

bool BlockSizeEvidence::fits(int32_t power_of_two) const {
  return 10 * by_power_of_two_.at(std::countr_zero(static_cast<uint32_t>(power_of_two))).fitting >=
         9 * prompts_;
}

}  // namespace mla
