#include "tuning/objective.hpp"

#include <algorithm>

#include "kernels/catalog.hpp"

namespace mla {
namespace {

struct LoadTimes {
  const MeasuredLoad* load;
  double weight;  // They add up to 1.
  double best_us = INFINITY;
  double worst_us = 0;
  std::optional<double> default_us;
};

std::vector<LoadTimes> times_of(const std::vector<MeasuredLoad>& loads) {
  constexpr double kTraceWeight = 3;
  std::vector<LoadTimes> all;
  std::map<Purpose, int> counts;
  for (const MeasuredLoad& load : loads) {
    LoadTimes times{&load, 0};
    for (const CandidateRecord& record : *load.records) {
      if (!record.works()) continue;
      const double time_us = record.time_us();
      times.best_us = std::min(times.best_us, time_us);
      times.worst_us = std::max(times.worst_us, time_us);
      if (record.candidate == load.fallback) times.default_us = time_us;
    }
    if (times.worst_us == 0) continue;
    all.push_back(times);
    ++counts[load.purpose];
  }
  double total = 0;
  for (LoadTimes& times : all) {
    const Purpose purpose = times.load->purpose;
    total += times.weight = (purpose == Purpose::kTrace ? kTraceWeight : 1) / counts.at(purpose);
  }
  for (LoadTimes& times : all) times.weight /= total;
  return all;
}

// Nothing if it failed on a load.
std::optional<Score> score_of(const CandidateRecord& first, const std::vector<LoadTimes>& loads) {
  Score score{&first, 1, 0};
  for (const LoadTimes& times : loads) {
    const std::vector<CandidateRecord>& records = *times.load->records;
    const auto found = std::ranges::find(records, first.candidate, &CandidateRecord::candidate);
    double time_us = times.worst_us;
    // Trials of its other builds say nothing of this one.
    if (found != records.end() && !found->trials.empty() && found->build() == first.build()) {
      const Trial* failure = found->failure();
      if (!found->wrong_build.empty() || (failure != nullptr && is_fault(failure->status)))
        return std::nullopt;
      time_us = failure == nullptr ? found->time_us() : times.default_us.value_or(times.best_us);
      score.most_behind_default =
          std::max(score.most_behind_default, time_us / times.default_us.value_or(time_us));
      if (found->is_finalist() && !score.record->is_finalist()) score.record = &*found;
    }
    score.slowdown *= std::pow(time_us / times.best_us, times.weight);
  }
  return score;
}

}  // namespace

std::vector<Score> scores_on(const std::vector<MeasuredLoad>& loads) {
  const std::vector<LoadTimes> times = times_of(loads);
  std::map<Candidate, const CandidateRecord*> candidates;
  for (const MeasuredLoad& load : loads) {
    // What only ran on the draws around a shape was another shape's.
    if (loads.front().purpose == Purpose::kShape && &load != &loads.front()) break;
    for (const CandidateRecord& record : *load.records) {
      if (record.works()) candidates[record.candidate] = &record;
    }
  }
  std::vector<Score> scores;
  for (const auto& [candidate, record] : candidates) {
    if (const std::optional<Score> score = score_of(*record, times)) scores.push_back(*score);
  }
  std::ranges::stable_sort(scores, {}, &Score::slowdown);
  return scores;
}

ChoiceRules ChoiceRules::for_device(const DeviceDescription& device) {
  return {.least_noise = device.info.backend == MLA_BACKEND_CPU ? 0.03 : 0.01};
}

const CandidateRecord* choose_route(const std::vector<MeasuredLoad>& loads, const ChoiceRules& rules) {
  constexpr double kMostNoise = 0.1;
  std::vector<Score> scores = scores_on(loads);
  if (scores.empty()) return nullptr;
  const std::optional<Candidate>& fallback = loads.front().fallback;
  const auto of_default = std::ranges::find(
      scores, fallback, [](const Score& score) { return std::optional(score.record->candidate); });
  const double default_slowdown = of_default == scores.end() ? INFINITY : of_default->slowdown;
  std::erase_if(scores, [&](const Score& score) {
    const double most_behind =
        std::clamp(default_slowdown / score.slowdown, 1 + rules.least_noise, kMostBehindDefault);
    return !score.record->is_finalist() || (rules.limits_losses && score.most_behind_default > most_behind) ||
           (rules.only_built_in && !is_built_in(score.record->candidate.kernel));
  });
  if (scores.empty()) return nullptr;
  const Score best = scores.front();
  std::erase_if(scores, [&](const Score& score) {
    const double noise = 2 * std::hypot(best.record->noise(), score.record->noise());
    return score.slowdown > best.slowdown * (1 + std::clamp(noise, rules.least_noise, kMostNoise));
  });
  const auto precedence = [&](const Score& score) {
    return std::pair<bool, const Candidate&>(score.record->candidate != fallback, score.record->candidate);
  };
  return std::ranges::min_element(scores, {}, precedence)->record;
}

}  // namespace mla
