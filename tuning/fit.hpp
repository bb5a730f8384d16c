#pragma once

#include "store/store.hpp"

namespace mla {

// A shape takes its neighbour's candidate where that costs no more than this.
inline constexpr double kMergeTolerance = 0.02;

// From current trials. Held-out problems get no route, but skewed ones among them speak for any length. Where
// two problems are the same to a route, the later one counts.
RoutingTable fit_routes(const Series& series, const std::vector<History>& histories);

}  // namespace mla
