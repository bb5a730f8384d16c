#include "tuning/regret.hpp"

#include <algorithm>

#include "harness/timing/statistics.hpp"
#include "kernels/catalog.hpp"

namespace mla {
namespace {

using TimeOf = std::function<std::optional<double>(const HeldOut&)>;

std::optional<double> time_of(const CandidateRecord* record) {
  return record == nullptr ? std::nullopt : std::optional(record->time_us());
}

std::optional<Regret> regret_of(Regret regret, const TimeOf& policy_time,
                                const std::vector<HeldOut>& held_out) {
  std::vector<double> ratios;
  for (const HeldOut& load : held_out) {
    if ((load.task.problem.kv_capacity > 0) != regret.any_length) continue;
    const std::optional<double> best_us = time_of(load.best());
    const std::optional<double> time_us = policy_time(load);
    if (!best_us || !time_us) continue;
    if (const auto default_us = time_of(load.timed(load.fallback)))
      regret.most_behind_default = std::max(regret.most_behind_default, *time_us / *default_us);
    ratios.push_back(*time_us / *best_us);
    if (ratios.back() <= regret.worst) continue;
    regret.worst = ratios.back();
    regret.worst_shape = load.task.problem.text();
  }
  if (ratios.empty()) return std::nullopt;
  std::ranges::sort(ratios);
  regret.shapes = ratios.size();
  regret.geomean = geomean(ratios);
  regret.percentile_95 = ratios[ceil_div<size_t>(95 * ratios.size(), 100) - 1];
  return regret;
}

}  // namespace

// A load has no finals, so there the one round counts.
const CandidateRecord* HeldOut::timed(const std::optional<Candidate>& candidate) const {
  if (!candidate) return nullptr;
  return task.problem.kv_capacity > 0 ? find_working(records, *candidate)
                                      : find_finalist(records, *candidate);
}

const CandidateRecord* HeldOut::best() const {
  const CandidateRecord* best = nullptr;
  const auto consider = [&](const CandidateRecord& record) {
    if (best == nullptr || record.time_us() < best->time_us()) best = &record;
  };
  for (const CandidateRecord& record : records) {
    const bool counts = is_built_in(record.candidate.kernel) || record.candidate == routed.candidate;
    if (counts && timed(record.candidate) != nullptr) consider(record);
  }
  for (const CandidateRecord& record : hinted) {
    if (record.works()) consider(record);
  }
  return best;
}

const CandidateRecord* HeldOut::fastest_other() const {
  const CandidateRecord* fastest = nullptr;
  for (const CandidateRecord& record : records) {
    if (is_built_in(record.candidate.kernel) || timed(record.candidate) == nullptr) continue;
    if (fastest == nullptr || record.time_us() < fastest->time_us()) fastest = &record;
  }
  return fastest;
}

std::optional<Candidate> best_single_candidate(const std::vector<Outcome>& measured,
                                               const mla_geometry& geometry) {
  std::map<Candidate, std::vector<double>> slowdowns;
  for (const Outcome& outcome : measured) {
    const CandidateRecord* best = best_of(outcome.records);
    if (outcome.task.problem.geometry != geometry || best == nullptr) continue;
    for (const CandidateRecord& record : outcome.records) {
      if (record.works()) slowdowns[record.candidate].push_back(record.time_us() / best->time_us());
    }
  }
  if (slowdowns.empty()) return std::nullopt;
  return std::ranges::min_element(
             slowdowns, {},
             [](const auto& entry) { return std::pair(-std::ssize(entry.second), geomean(entry.second)); })
      ->first;
}

std::vector<Regret> regrets(const std::vector<HeldOut>& held_out, const std::vector<Outcome>& measured) {
  std::vector<std::pair<std::string, TimeOf>> policies{
      {"table", [](const HeldOut& load) { return time_of(load.timed(load.routed.candidate)); }},
      {"no table", [](const HeldOut& load) { return time_of(load.timed(load.fallback)); }},
      {"best single", [&](const HeldOut& load) {
         if (load.task.problem.kv_capacity > 0) return std::optional<double>();
         return time_of(load.timed(best_single_candidate(measured, load.task.problem.geometry)));
       }}};
  for (const std::string_view name : kRules.names)
    policies.emplace_back(name,
                          [name](const HeldOut& load) { return load.rule_time_us(kRules.parse(name)); });
  policies.emplace_back("others", [](const HeldOut& load) { return time_of(load.fastest_other()); });

  std::vector<Regret> results;
  for (const bool any_length : {false, true}) {
    for (const auto& [policy, policy_time] : policies) {
      if (auto regret = regret_of({policy, any_length}, policy_time, held_out))
        results.push_back(std::move(*regret));
    }
  }
  return results;
}

}  // namespace mla
