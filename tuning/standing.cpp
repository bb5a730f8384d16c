#include "tuning/standing.hpp"

#include <algorithm>

#include "harness/timing/statistics.hpp"

namespace mla {

const Trial* Standing::failure() const {
  const auto found =
      std::ranges::find_if(trials, [](const Trial& trial) { return trial.status != Status::kOk; });
  return found == trials.end() ? nullptr : &*found;
}

bool Standing::has_round(int round) const {
  return std::ranges::find(trials, round, &Trial::round) != trials.end();
}

std::vector<double> Standing::samples() const {
  std::vector<double> pooled;
  for (const Trial& trial : trials) {
    if (trial.round > 0 || trials.size() == 1)
      pooled.insert(pooled.end(), trial.samples_us.begin(), trial.samples_us.end());
  }
  return pooled;
}

double Standing::screening_us() const { return median(trials.front().samples_us); }
double Standing::time_us() const { return median(samples()); }
double Standing::noise() const { return relative_noise(samples()); }

double Standing::rel_error() const {
  double worst = 0;
  for (const Trial& trial : trials) worst = std::max(worst, trial.rel_error.value_or(0));
  return worst;
}

std::vector<Standing> standings_of(const History& history) {
  std::map<Candidate, Standing> by_candidate;
  for (const auto& [key, trial, run] : history.trials) {
    Standing& standing = by_candidate[trial.candidate];
    standing.candidate = trial.candidate;
    standing.key = key;
    standing.trials.push_back(trial);
    if (const auto wrong = history.wrong_builds.find(trial.candidate.kernel);
        wrong != history.wrong_builds.end())
      standing.wrong_build = wrong->second;
  }
  std::vector<Standing> standings;
  standings.reserve(by_candidate.size());
  for (auto& [candidate, standing] : by_candidate) standings.push_back(std::move(standing));
  return standings;
}

const Standing* best_of(const std::vector<Standing>& standings) {
  const Standing* best = nullptr;
  for (const Standing& standing : standings) {
    if (standing.is_finalist() && (best == nullptr || standing.time_us() < best->time_us())) best = &standing;
  }
  return best;
}

const Standing* find_working(const std::vector<Standing>& standings, const Candidate& candidate) {
  const auto found = std::ranges::find(standings, candidate, &Standing::candidate);
  return found != standings.end() && found->works() ? &*found : nullptr;
}

const Standing* find_finalist(const std::vector<Standing>& standings, const Candidate& candidate) {
  const Standing* found = find_working(standings, candidate);
  return found != nullptr && found->is_finalist() ? found : nullptr;
}

}  // namespace mla
