#pragma once

#include "store/store.hpp"

namespace mla {

// From current trials. Where two shapes are the same to a route, the later one counts.
RoutingTable fit_routes(const Series& series, const std::vector<History>& histories);

}  // namespace mla
