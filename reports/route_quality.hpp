// The parts of the closing table on routes for any length, and on regret.
#pragma once

#include "tuning/tune.hpp"

namespace mla {

std::string any_length_text(const TuneResult& result);
Json any_length_json(const TuneResult& result);

std::string regrets_text(const std::vector<Regret>& regrets);
Json regrets_json(const std::vector<Regret>& regrets);

// The times that its regrets come from.
Json held_out_json(const HeldOut& load);

}  // namespace mla
