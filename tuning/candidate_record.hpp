#pragma once

#include "store/store.hpp"

namespace mla {

// All that is known of one candidate on one problem.
struct CandidateRecord {
  Candidate candidate;
  std::vector<Trial> trials;  // round 0 first; empty if it has not been measured
  std::string key;
  std::string wrong_build;  // where its kernel's build gave a wrong result, if it did

  const Trial* failure() const;  // null if there is none
  bool works() const { return !trials.empty() && failure() == nullptr && wrong_build.empty(); }
  const std::string& build() const { return trials.front().kernel_hash; }  // needs a trial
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

// From current trials.
std::vector<CandidateRecord> records_of(const History& history);

// The fastest finalist, or null.
const CandidateRecord* best_of(const std::vector<CandidateRecord>& records);

// Null unless the candidate is there and works.
const CandidateRecord* find_working(const std::vector<CandidateRecord>& records, const Candidate& candidate);

// Only a finalist's time is fit to publish.
const CandidateRecord* find_finalist(const std::vector<CandidateRecord>& records, const Candidate& candidate);

}  // namespace mla
