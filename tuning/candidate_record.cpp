#include "tuning/candidate_record.hpp"

#include <algorithm>

#include "harness/timing/statistics.hpp"

namespace mla {

const Trial* CandidateRecord::failure() const {
  const auto found =
      std::ranges::find_if(trials, [](const Trial& trial) { return trial.status != Status::kOk; });
  return found == trials.end() ? nullptr : &*found;
}

bool CandidateRecord::has_round(int round) const {
  return std::ranges::find(trials, round, &Trial::round) != trials.end();
}

std::vector<double> CandidateRecord::samples() const {
  std::vector<double> pooled;
  for (const Trial& trial : trials) {
    if (trial.round > 0 || trials.size() == 1)
      pooled.insert(pooled.end(), trial.samples_us.begin(), trial.samples_us.end());
  }
  return pooled;
}

double CandidateRecord::screening_us() const { return median(trials.front().samples_us); }
double CandidateRecord::time_us() const { return median(samples()); }
double CandidateRecord::noise() const { return relative_noise(samples()); }

double CandidateRecord::rel_error() const {
  double worst = 0;
  for (const Trial& trial : trials) worst = std::max(worst, trial.rel_error.value_or(0));
  return worst;
}

std::vector<CandidateRecord> records_of(const History& history) {
  std::map<Candidate, CandidateRecord> by_candidate;
  for (const auto& [key, trial, run, method] : history.trials) {
    CandidateRecord& record = by_candidate[trial.candidate];
    record.candidate = trial.candidate;
    record.key = key;
    record.trials.push_back(trial);
    if (const auto wrong = history.wrong_builds.find(trial.candidate.kernel);
        wrong != history.wrong_builds.end())
      record.wrong_build = wrong->second;
  }
  std::vector<CandidateRecord> records;
  records.reserve(by_candidate.size());
  for (auto& [candidate, record] : by_candidate) records.push_back(std::move(record));
  return records;
}

const CandidateRecord* best_of(const std::vector<CandidateRecord>& records) {
  const CandidateRecord* best = nullptr;
  for (const CandidateRecord& record : records) {
    if (record.is_finalist() && (best == nullptr || record.time_us() < best->time_us())) best = &record;
  }
  return best;
}

const CandidateRecord* find_working(const std::vector<CandidateRecord>& records, const Candidate& candidate) {
  const auto found = std::ranges::find(records, candidate, &CandidateRecord::candidate);
  return found != records.end() && found->works() ? &*found : nullptr;
}

const CandidateRecord* find_finalist(const std::vector<CandidateRecord>& records,
                                     const Candidate& candidate) {
  const CandidateRecord* found = find_working(records, candidate);
  return found != nullptr && found->is_finalist() ? found : nullptr;
}

}  // namespace mla
