// The models of a suite, each with the caches that an engine could give it and the loads to compare those on.
#pragma once

#include "workloads/shapes/engines.hpp"

namespace mla {

struct ServedModel {
  struct Load {
    size_t kind;  // in `stack`
    Problem problem;
  };

  Stack stack;                       // Its geometries have a 16-bit cache; see `with_layout`.
  std::vector<CacheLayout> layouts;  // The first is what the engine takes unasked, as far as it is left free.
  std::vector<Load> loads;           // captured without hints
  bool has_given_loads = false;      // and not drawn ones
  std::vector<Task> requests;        // for the routes of those layouts that the suite lacks
};

Problem with_layout(Problem problem, CacheLayout layout);

// `given` is the suite before `as_engine_runs`. Models whose fixed formats no engine offers are left out.
std::vector<ServedModel> served_models(const Suite& given, Engine engine, UserChoices chosen,
                                       const DeviceDescription& device);

}  // namespace mla
