// What a sweep prints at its end.
#pragma once

#include "tuning/tune.hpp"

namespace mla {

bool has_times(const Outcome& outcome);  // of its routed candidate

std::string tune_summary_text(const TuneResult& result);
Json tune_summary_json(const TuneResult& result);

}  // namespace mla
