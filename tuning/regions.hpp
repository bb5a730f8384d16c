// From the choices at measured points to routes that cover every batch and length.
#pragma once

#include <map>
#include <vector>

#include "dispatch/table.hpp"

namespace mla {

using Choices = std::map<Point, Candidate>;

// Halfway between two values on a log scale, rounded down.
int32_t log_midpoint(int32_t low, int32_t high);

// Cuts the plane into the cells of the measured batches and lengths, and joins neighbours that agree.
void add_regions(const Route& prototype, const Choices& choices, std::vector<Route>& routes);

}  // namespace mla
