// A board's shapes are a suite's problems without what an entry chooses: the cache format and the precision.
#pragma once

#include "workloads/shapes/suite.hpp"

namespace mla {

// Whether a contest's Python entry can express it.
bool suits_contest(const mla_geometry& geometry);

// The same for problems that differ only in format and precision.
Problem shape_of(Problem problem);

// Without repeats, in order.
std::vector<Problem> shapes_of(const std::vector<Problem>& problems);

// "32 x 8192", with as much of the geometry as tells the shapes apart.
std::vector<std::string> shape_names(const std::vector<Problem>& shapes);

}  // namespace mla
