// The attention of a whole decode step, for a model with several kinds of layer: each kind's time by its
// count.
#pragma once

#include "reports/tune_summary.hpp"

namespace mla {

// Both have the shapes that were timed in every kind of layer.
Json step_times_json(const TuneResult& result, const std::vector<Stack>& stacks);
std::string step_times_text(const TuneResult& result, const std::vector<Stack>& stacks);

}  // namespace mla
