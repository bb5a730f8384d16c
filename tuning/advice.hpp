// Times an engine's backends and ours on the same loads, for each cache that the engine could keep.
#pragma once

#include "tuning/sweep.hpp"
#include "workloads/shapes/loads.hpp"
#include "workloads/shapes/served_models.hpp"

namespace mla {

struct AdviceRequest {
  Engine engine;
  std::vector<ServedModel> models;
};

// One way to run the engine.
struct EngineSetup {
  const EngineBackend* backend;  // null for ours
  CacheLayout layout;
  bool is_default = false;
  bool rounds_q = false;
  std::string untimed;  // the reason; empty if it has times
  std::vector<double>
      step_us;  // all layers' attention: the mean over the loads of each of the advice's bands

  double geomean_us() const;
};

struct Advice {
  struct Steps {
    int32_t q_len;
    Band band;

    auto operator<=>(const Steps&) const = default;
  };

  Engine engine;
  ServedModel model;  // without the loads that were too large for the device
  std::vector<Steps> bands;
  std::vector<EngineSetup> setups;  // the fastest first, and the untimed last
  double noise;                     // relative

  // These may be null. Within the noise, the setup that changes least of the default counts as the fastest.
  const EngineSetup* engine_default() const;
  const EngineSetup* fastest() const;
  const EngineSetup* fastest_in_own_type() const;
};

// Ours runs the table's built-in kernels. The trials are added to `outcomes`, and no route is fitted to them.
std::vector<Advice> advise(Sweep& sweep, const AdviceRequest& request, const RoutingTable& table,
                           std::vector<Outcome>& outcomes);

}  // namespace mla
