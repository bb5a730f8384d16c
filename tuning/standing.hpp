#pragma once

#include "store/store.hpp"

namespace mla {

// Round 0 validates and screens every candidate. The finalists then run these rounds, the last on new data.
inline constexpr int kLastRound = 3;

// All that is known of one candidate on one problem.
struct Standing {
  Candidate candidate;
  std::vector<Trial> trials;  // round 0 first; empty if it has not been measured
  std::string key;

  const Trial* failure() const;  // null if there is none
  bool works() const { return !trials.empty() && failure() == nullptr; }
  bool has_round(int round) const;
  bool is_finalist() const { return works() && has_round(kLastRound); }

  // These need works(). The later rounds count where there are any, since finalists were picked by round 0.
  double screening_us() const;
  double time_us() const;
  double noise() const;  // relative
  double rel_error() const;

 private:
  std::vector<double> samples() const;
};

// A round 0 starts a candidate's record afresh, and an edited kernel's trials replace the old kernel's.
std::vector<Standing> standings_of(const History& history);

// The fastest finalist, or null.
const Standing* best_of(const std::vector<Standing>& standings);

// Null unless the candidate is there and works.
const Standing* find_working(const std::vector<Standing>& standings, const Candidate& candidate);

}  // namespace mla
