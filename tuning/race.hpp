#pragma once

#include <set>

#include "harness/bench.hpp"
#include "tuning/candidate_record.hpp"

namespace mla {

enum class Depth : uint8_t {
  kFull,
  kScreen,  // one round, which only ranks
  kConfirm  // that, and then the last round and the edge calls for all
};

struct RaceRules {
  size_t most_finalists;
  double finalist_margin;  // how much slower than the best a finalist may have screened
  Sampling screening;
  Sampling finals;
  Sampling ranking;  // at a lesser depth

  static RaceRules for_backend(int backend);
};

struct Race {
  RaceRules rules;
  std::function<void(const Trial&)> on_trial;
  // Once it says yes, only what a validated winner needs is still measured.
  std::function<bool()> out_of_time = [] { return false; };
  std::set<Candidate> seeded;  // finalists whatever their times
  Depth depth = Depth::kFull;
  // The fastest of each group is a finalist too, since its time will be published.
  std::vector<std::vector<Candidate>> published;
  // Asked of every finalist, also of those from earlier runs. It gives the failure, if there is one.
  std::function<std::optional<Trial>(const Candidate&)> check_edges = [](const Candidate&) {
    return std::nullopt;
  };
  // Asked after every trial. It says where the kernel's build was wrong, or nothing.
  std::function<std::string(const Candidate&)> wrong_build = [](const Candidate&) { return ""; };

  // Measures what `records` lacks: drops clear losers after a sample or a few, and times the finalists again
  // in interleaved rounds. They are in order of likelihood.
  void run(Bench& bench, std::vector<CandidateRecord>& records) const;
};

}  // namespace mla
