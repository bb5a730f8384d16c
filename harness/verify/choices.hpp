// An indexer's logits in fp64, and the judge of its choices. It shares no code with the kernels.
#pragma once

#include "harness/verify/reference.hpp"

namespace mla {

// Appends a ranking for each new token.
void rank_in_fp64(const mla_geometry& geometry, const ReferenceSequence& sequence, Expected& expected);

// Each choice is a set. The verdict's error is the most by which a key that was left out lies above a chosen
// one, as a share of the root mean square logit.
Verdict judge_choices(const mla_geometry& geometry, const Observed& observed,
                      const std::vector<Ranking>& rankings, const Gate& gate);

}  // namespace mla
