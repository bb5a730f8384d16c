// The part of the closing table that says how to run the engine.
#pragma once

#include "tuning/tune.hpp"

namespace mla {

// What the printed commands need from the tune's own.
struct ServingContext {
  std::string model = "MODEL";
  bool is_format_fixed = false;
  std::vector<std::string> export_options;  // that find this tune's routes
};

// Both are empty where no advice was asked for.
std::string advice_text(const TuneResult& result, const ServingContext& context);
Json advice_json(const TuneResult& result, const ServingContext& context);

}  // namespace mla
