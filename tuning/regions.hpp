// From the choices at measured points to routes that cover the batches and lengths around them.
#pragma once

#include <map>
#include <vector>

#include "dispatch/table.hpp"

namespace mla {

// A candidate, as one build of its kernel.
struct Timed {
  Candidate candidate;
  std::string kernel_hash;
  std::optional<Candidate> native;  // as in a route

  auto operator<=>(const Timed&) const = default;
};

using Choices = std::map<Point, Timed>;

// Halfway between two values on a log scale, rounded down.
int32_t log_midpoint(int32_t low, int32_t high);

// Cuts the plane into the cells of the measured batches and lengths, and joins neighbours that agree. The
// work and the routes grow in step with the points, however scattered they are. Each route names its hash.
void add_regions(const Route& prototype, const Choices& choices, std::vector<Route>& routes);

}  // namespace mla
