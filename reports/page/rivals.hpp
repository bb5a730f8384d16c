// What the report's answer holds a route against: libmla without a table, and each peer.
#pragma once

#include "tuning/candidate_record.hpp"
#include "tuning/candidates.hpp"

namespace mla {

class Rivals {
 public:
  // The histories must outlive it.
  Rivals(const Series& series, const std::vector<History>& histories);

  // Has `no_table_us` where the default was timed, and in `peers_us` the best time of each kernel that is not
  // ours. Those in `inexact_peers_us` round Q, which the problem does not allow.
  Json times_on(const History& history, const std::vector<CandidateRecord>& records);

 private:
  Defaults defaults_;
  std::map<std::string, const History*> inexact_;  // by the problem's JSON
};

}  // namespace mla
