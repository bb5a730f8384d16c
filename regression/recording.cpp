#include "regression/recording.hpp"

#include <algorithm>

#include "harness/timing/statistics.hpp"
#include "store/current.hpp"
#include "store/series.hpp"
#include "tuning/tune.hpp"

namespace mla {
namespace {

RunRecord pick_run(const std::filesystem::path& database, const std::vector<RunRecord>& latest,
                   const TableFilter& filter, const Recording* partner) {
  if (latest.empty()) reject("{}: it has no trials; run `mla-tune --shapes FILE` first", database.string());
  std::vector<RunRecord> likely = latest;
  std::erase_if(likely, [&](const RunRecord& record) {
    const Series& own = record.run.series;
    return partner != nullptr &&
           (own.mode != partner->series.mode ||
            own.device.fingerprint() != partner->series.device.fingerprint() ||
            (partner->source == database.string() && own.label == partner->series.label));
  });
  for (const auto& runs : {likely, latest}) {
    if (auto chosen = choose_series(runs, filter, database.string())) return std::move(*chosen);
  }
  reject("{}: no run has {} device, backend and mode; it holds {}", database.string(),
         filter.label.empty() ? "that" : fmt::format("the label '{}' with that", filter.label),
         series_list(latest));
}

}  // namespace

std::optional<double> Measurement::time_us() const {
  if (rounds.empty()) return std::nullopt;
  std::vector<double> medians;
  std::ranges::transform(rounds, std::back_inserter(medians), median);
  return geomean(medians);
}

void Measurement::add_failure(const Trial& trial) {
  const std::string what = fmt::format("{}: {}", kStatuses.of(trial.status), trial.message);
  if (is_fault(trial.status) && trial.status != Status::kUnstable)
    faults.emplace(trial.candidate.text(), what);
  if (rounds.empty()) remark = fmt::format("{} {}", trial.candidate.text(), what);
}

Measurement measurement_of(const Problem& problem, const std::vector<CandidateRecord>& records) {
  Measurement measurement{.problem = problem};
  if (const CandidateRecord* best = best_of(records)) {
    measurement.candidate = best->candidate;
    measurement.floor_us = best->trials.back().floor_us;
    for (const Trial& trial : best->trials) {
      if (trial.round > 0) measurement.rounds.push_back(trial.samples_us);
    }
  } else {
    measurement.remark = "the run ended before its last round";
  }
  for (const CandidateRecord& record : records) {
    if (const Trial* failure = record.failure()) measurement.add_failure(*failure);
    if (!record.wrong_build.empty())
      measurement.faults.emplace(record.candidate.text(),
                                 "incorrect: its build was wrong " + record.wrong_build);
  }
  return measurement;
}

Recording read_recording(const std::filesystem::path& database, const TableFilter& filter,
                         const Recording* partner) {
  const Store store(database, Store::Access::kRead);
  const RunRecord latest = pick_run(database, latest_runs(store), filter, partner);
  std::map<int64_t, std::string> identities;
  for (const RunRecord& record : store.runs()) identities[record.run.id] = record.identity;

  Recording recording{database.string(), latest.run.series, latest.method_version, latest.started_at,
                      latest.host};
  for (const History& history : current_trials(store, recording.series)) {
    if (!history.is_shape() || history.trials.back().method_version != recording.method_version) continue;
    Measurement measurement = measurement_of(history.problem, records_of(history));
    for (const auto& [key, trial, run, method] : history.trials) {
      if (trial.candidate == measurement.candidate) measurement.runs.insert(identities[run]);
    }
    recording.measurements.push_back(std::move(measurement));
  }
  recording.unfinished = unfinished_problems(store, recording.series);
  return recording;
}

}  // namespace mla
