// How good a table is away from its measurements, and where more of them would help.
#pragma once

#include "tuning/sweep.hpp"

namespace mla {

// Log-uniform shapes within the range of the measured ones, and none of those. Listed lengths give none.
std::vector<Task> holdout_tasks(const std::vector<Outcome>& measured, int count, uint64_t seed);

// The log midpoints between neighbouring shapes where each one's candidate is clearly slower at the other.
std::vector<Task> border_tasks(const std::vector<Outcome>& measured, const RoutingTable& table);

// Even splits win where their CTAs just fill the device, and lose a few sequences later to a second wave.
// These are the first batches past such an edge, at the lengths where `splitk` is routed below it.
std::vector<Task> wave_edge_tasks(const std::vector<Outcome>& measured, const RoutingTable& table);

// A skewed batch for each batch that has short lengths, where the workload also has long ones. Each comes
// with the candidates that worked on all of that batch's lengths. Only these can give a route for any length.
std::vector<std::pair<Task, CandidateList>> skewed_tasks(const std::vector<Outcome>& measured);

// By an outcome's index, the candidates that RaggedNeighbours could route there once they are finalists.
std::map<size_t, std::vector<Candidate>> challengers_of(const std::vector<Outcome>& measured);

// For each geometry, the candidate with the best geomean among those that worked on the most shapes.
std::optional<Candidate> best_single_candidate(const std::vector<Outcome>& measured,
                                               const mla_geometry& geometry);

// A policy's time over the best time, across held-out shapes.
struct Regret {
  std::string policy;
  size_t shapes = 0;  // on which the policy's choice worked
  double geomean = 0;
  double worst = 0;
  std::string worst_shape;
};

// Of the table, the best single candidate and each rule, in that order. One that never worked is left out.
std::vector<Regret> regrets(const std::vector<Outcome>& held_out, const std::vector<Outcome>& measured,
                            const RoutingTable& table);

// The table's candidate, or else the library's default.
std::optional<Candidate> routed_candidate(const Problem& problem, const RoutingTable& table);

// Its record, or null.
const CandidateRecord* routed_record(const Outcome& outcome, const RoutingTable& table);

}  // namespace mla
