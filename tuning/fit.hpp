#pragma once

#include "store/store.hpp"

namespace mla {

// A shape takes its neighbour's candidate where that costs no more than this.
inline constexpr double kMergeTolerance = 0.02;

// Held-out problems are ignored. Where two problems are the same to a route, the one measured last counts.
RoutingTable fit_routes(const Series& series, const std::vector<History>& histories);

}  // namespace mla
