// Times two builds turn about, so that whatever else the machine does falls on both.
#pragma once

#include "harness/bench.hpp"
#include "regression/verdicts.hpp"
#include "tuning/sweep.hpp"

namespace mla {

// One side of a paired run. Problems are named by their places in the list that the run is given.
class Build {
 public:
  virtual ~Build() = default;

  virtual Recording heading() const = 0;  // without measurements
  virtual CandidateList candidate_list(size_t problem) = 0;
  virtual Bench& bench(size_t problem) = 0;

  // Later trials run in new processes. One process may be lucky in its memory, and no pairing cancels that.
  virtual void restart() = 0;
};

struct PairedOptions {
  double threshold = CompareOptions().threshold;
  int most_rounds = 16;
  Progress progress = [](auto&&...) {};
};

// Judges after 4 rounds, and again after twice as many, and so on. Only inconclusive problems go on.
Comparison compare_paired(Build& base, Build& fresh, const std::vector<Problem>& problems,
                          const PairedOptions& options);

}  // namespace mla
