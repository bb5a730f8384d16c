// Shapes between the measured ones: to judge a table on, and to refine it.
#pragma once

#include "tuning/sweep.hpp"

namespace mla {

// Log-uniform shapes within the range of the measured ones, and none of those. Listed lengths give none.
std::vector<Task> holdout_tasks(const std::vector<Outcome>& measured, int count, uint64_t seed);

// The log midpoints between neighbouring shapes where each one's candidate is clearly slower at the other.
std::vector<Task> border_tasks(const std::vector<Outcome>& measured, const RoutingTable& table);

// The table's candidate, or else the library's default.
std::optional<Candidate> routed_candidate(const Outcome& outcome, const RoutingTable& table);

}  // namespace mla
