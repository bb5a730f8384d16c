// A series' routes, from its current trials.
#pragma once

#include "store/store.hpp"

namespace mla {

struct Fit {
  std::vector<History> histories;
  RoutingTable table;
};

// Fits without a lock, and stores the routes under the run.
Fit refit(Store& store, const Run& run);

// The stored routes. Where those are behind, as after a kill or once one of their builds is found wrong, a
// fit that is not stored.
RoutingTable current_table(const Store& store, const Series& series);

}  // namespace mla
