#pragma once

#include "tuning/advice.hpp"
#include "tuning/load_trials.hpp"
#include "tuning/regret.hpp"

namespace mla {

struct TuneOptions {
  std::vector<std::string> kernel_patterns;
  bool exhaustive = false;
  bool refine = false;
  int holdout = 0;
  uint64_t holdout_seed = 1;
  std::shared_ptr<const RoutingTable> only_routes_of;  // time that table's choices and nothing else
  bool is_shard = false;                               // which has only some lengths of each batch
  std::optional<AdviceRequest> advice;
};

struct TuneResult {
  RoutingTable table;
  std::vector<Outcome> outcomes;  // the suite's problems, and then those that refining added
  std::vector<Outcome> inexact;   // the same at precision fast, for the Python kernels that need that
  std::vector<Outcome> draws;
  std::vector<RouteTrial> any_length;
  std::vector<HeldOut> held_out;
  std::vector<Regret> regrets;
  std::vector<Advice> advice;
  std::vector<Outcome> compared;  // the loads of that advice

  std::vector<const Outcome*> all_outcomes() const;

  // False after a wrong result, a crash and the like, or a problem with no working kernel.
  bool passed() const;
  // False if the budget ran out before some problem.
  bool finished() const;
};

// The whole job. Routes are fitted to the finished trials even when it is interrupted.
TuneResult tune(Sweep& sweep, const Suite& suite, const TuneOptions& options);

}  // namespace mla
