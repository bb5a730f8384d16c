#pragma once

#include "regression/recording.hpp"

namespace mla {

// Google Benchmark's JSON. A problem is a benchmark, named as mla-bench names it, and a round is a
// repetition.
Json gbench_json(const Recording& recording);

}  // namespace mla
