// How a table fares on loads that fitting never saw.
#pragma once

#include "tuning/sweep.hpp"

namespace mla {

// A policy's time over the best time.
struct Regret {
  std::string policy;
  bool any_length;    // the loads that it was taken on
  size_t shapes = 0;  // on which the policy's choice worked
  double geomean = 0;
  double percentile_95 = 0;
  double worst = 0;
  std::string worst_shape;
  double most_behind_default = 0;
};

// A held-out shape or load. For a load, the best time is also that of a kernel that was told the lengths.
struct HeldOut : Outcome {
  std::vector<CandidateRecord> hinted;

  const CandidateRecord* best() const;  // of the built-in kernels, and of the route
  // Null unless the candidate has a time that is fit to publish.
  const CandidateRecord* timed(const std::optional<Candidate>& candidate) const;
  const CandidateRecord* fastest_other() const;  // that is not built in
};

// For each geometry, the candidate with the best geomean among those that worked on the most shapes.
std::optional<Candidate> best_single_candidate(const std::vector<Outcome>& measured,
                                               const mla_geometry& geometry);

// Of the table, no table, the best single candidate, each rule and the fastest other kernel of each load;
// first on shapes and then on loads. One that never worked is left out.
std::vector<Regret> regrets(const std::vector<HeldOut>& held_out, const std::vector<Outcome>& measured);

}  // namespace mla
