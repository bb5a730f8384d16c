// An engine captures a graph before it knows the lengths. A route for that must have met the extremes.
#pragma once

#include "spec/problem.hpp"

namespace mla {

bool is_short(const Problem& problem);
bool is_long(const Problem& problem);

// One long sequence, alone or among others that are a small part of it.
bool is_skewed(const Problem& problem);

// The problem's batch as one sequence of that length among short ones.
Problem skewed_like(Problem problem, int32_t longest);

}  // namespace mla
