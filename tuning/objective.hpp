// The one objective of routing: the least expected log slowdown over the loads that a route will serve.
#pragma once

#include <functional>

#include "tuning/candidate_record.hpp"

namespace mla {

// A candidate for any length is out once it is this far behind the default on a load.
inline constexpr double kMostBehindDefault = 1.05;

struct MeasuredLoad {
  const std::vector<CandidateRecord>* records;
  std::optional<Candidate> fallback;  // what runs there without a table
  // The loads that the user gave weigh three times as much as the drawn ones together, or as much where the
  // user gave one shape.
  Purpose purpose;
};

struct Score {
  const CandidateRecord* record;  // a finalist's, if it is one on any load
  double slowdown;                // the weighted geomean of its times over each load's best
  double most_behind_default;
};

// Best first, without those that failed on a load. On a load that a candidate declines the default runs; on
// one that it was not tried on, it counts as the worst that was.
std::vector<Score> scores_on(const std::vector<MeasuredLoad>& loads);

struct ChoiceRules {
  double least_noise;  // what repeats of a run differ by, however well the samples within one agree
  // For any length. A few loads say little of the worst one, so a candidate may risk no more than it gains.
  bool limits_losses = false;
  bool only_built_in = false;

  static ChoiceRules for_device(const DeviceDescription& device);
};

// The best finalist, or null. The default, which all the loads share, keeps the route unless it is beaten
// beyond the noise. Other ties go by name, so that two tunes give the same table.
const CandidateRecord* choose_route(const std::vector<MeasuredLoad>& loads, const ChoiceRules& rules);

}  // namespace mla
