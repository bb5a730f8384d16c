// The hand-written rules that engines use today. A tuned table is judged against them.
#pragma once

#include <array>

#include "kernels/candidate.hpp"
#include "spec/geometry.hpp"
#include "spec/names.hpp"

namespace mla {

enum class Rule : uint8_t { kHybrid, kFixed32, kVllm };
inline constexpr Names<Rule, 3> kRules{"rule", {"hybrid", "fixed32", "vllm"}};

// A rule fixes a family and a split count. The tuner gives the other parameters their best values.
struct RuleChoice {
  std::string family;
  ParamValues pinned;
};

// The rules were written for one KV head and no window. So that they are no straw men elsewhere, they fill
// the device with every KV head of the batch, and split only what the window or the lists show.
RuleChoice apply_rule(Rule rule, int units, int batch, int kv_len,
                      const mla_geometry& geometry = default_geometry());

}  // namespace mla
