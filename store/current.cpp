#include "store/current.hpp"

#include <algorithm>
#include <ranges>

#include "store/renewals.hpp"

namespace mla {
namespace {

void keep_latest_records(History& history) {
  std::map<std::string, std::string> hashes;
  std::set<Candidate> complete;
  std::vector<KeyedTrial> kept;
  const int method = history.trials.empty() ? 0 : history.trials.back().method_version;
  for (KeyedTrial& keyed : history.trials | std::views::reverse) {
    const Trial& trial = keyed.trial;
    const bool latest_build =
        hashes.try_emplace(trial.candidate.kernel, trial.kernel_hash).first->second == trial.kernel_hash;
    const bool latest_method = keyed.method_version == method;
    if (!latest_build || !latest_method || complete.contains(trial.candidate)) continue;
    if (trial.round == 0) complete.insert(trial.candidate);
    kept.push_back(std::move(keyed));
  }
  std::ranges::reverse(kept);
  history.trials = std::move(kept);
}

void apply_renewals(History& history, const std::map<int64_t, Renewal>& renewals) {
  const auto is_pending = [&](const KeyedTrial& keyed) {
    const auto found = renewals.find(keyed.run);
    return found != renewals.end() && !found->second.finished;
  };
  int64_t first_run = 0;
  for (const KeyedTrial& keyed : history.trials) {
    if (renewals.contains(keyed.run) && !is_pending(keyed))
      first_run = std::max(first_run, renewals.at(keyed.run).begun_by);
  }
  std::erase_if(history.trials, [&](const KeyedTrial& keyed) { return keyed.run < first_run; });
  const auto has_won = [&](const KeyedTrial& keyed) {
    return !is_pending(keyed) && keyed.trial.round == kLastRound && keyed.trial.status == Status::kOk;
  };
  if (std::ranges::any_of(history.trials, has_won)) std::erase_if(history.trials, is_pending);
}

template <typename Sift>
std::vector<History> sifted(const Store& store, const Series& series, Sift&& sift) {
  const auto renewals = renewals_by_run(store, series);
  std::vector<History> histories = store.all_trials(series);
  const auto wrong = wrong_builds(store, series.device);
  for (History& history : histories) {
    sift(history, renewals);
    keep_latest_records(history);
    for (const auto& [key, trial, run, method] : history.trials) {
      if (const auto found = wrong.find({trial.candidate.kernel, trial.kernel_hash}); found != wrong.end())
        history.wrong_builds.emplace(trial.candidate.kernel, found->second);
    }
  }
  std::erase_if(histories, [](const History& history) { return history.trials.empty(); });
  std::ranges::stable_sort(histories, {}, [](const History& history) { return history.trials.front().run; });
  return histories;
}

}  // namespace

std::vector<History> current_trials(const Store& store, const Series& series) {
  return sifted(store, series, apply_renewals);
}

std::vector<History> renewed_trials(const Store& store, const Series& series, int64_t begun_by) {
  return sifted(store, series, [&](History& history, const auto& renewals) {
    std::erase_if(history.trials, [&](const KeyedTrial& keyed) {
      return !renewals.contains(keyed.run) || renewals.at(keyed.run).begun_by != begun_by;
    });
  });
}

std::map<KernelBuild, std::string> wrong_builds(const Store& store, const DeviceDescription& device) {
  Statement row(store.connection(),
                "SELECT kernel, kernel_hash, problems.json, label FROM trials AS wrong"
                " JOIN runs ON runs.id = wrong.run JOIN problems ON problems.id = wrong.problem"
                " WHERE status = 'incorrect' AND fingerprint = ?1 AND NOT EXISTS ("
                "  SELECT 1 FROM trials AS again JOIN runs AS its ON its.id = again.run"
                "  WHERE again.problem = wrong.problem AND again.id > wrong.id AND again.key = wrong.key"
                "  AND again.status = 'ok' AND again.round >= wrong.round AND its.label = runs.label)"
                " UNION ALL SELECT kernel, kernel_hash, '', label FROM wrong_entries"
                " JOIN runs ON runs.id = run WHERE fingerprint = ?1");
  row.bind(device.fingerprint());
  std::map<KernelBuild, std::string> builds;
  read_rows(row, [&] {
    const std::string problem = row.text(2);
    builds.try_emplace(
        {row.text(0), row.text(1)},
        problem.empty()
            ? "when it was submitted"
            : fmt::format("on {}, label {}", problem_from_json(parse_json(problem)).text(), row.text(3)));
  });
  return builds;
}

void add_wrong_entry(const Store& store, const Run& run, const KernelBuild& build) {
  Statement(store.connection(), "INSERT INTO wrong_entries VALUES (?, ?, ?)")
      .bind(run.id, build.kernel, build.hash)
      .step();
}

std::set<std::string> edge_passes(const Store& store) {
  Statement row(store.connection(), "SELECT key FROM edge_passes");
  std::set<std::string> keys;
  while (row.step()) keys.insert(row.text(0));
  return keys;
}

std::vector<Problem> unfinished_problems(const Store& store, const Series& series) {
  Statement ended = store.in_series(
      series,
      "SELECT json FROM problems WHERE id IN (SELECT problem FROM outcomes WHERE {0} UNION"
      " SELECT problem FROM trials WHERE round = ?4 AND status = 'ok' AND NOT holdout AND {0})",
      {int64_t{kLastRound}});
  // SQLite takes the bare column from the row that has the maximum.
  Statement suite =
      store.in_series(series, "SELECT problems, max(run) FROM suites WHERE awaited AND {0} GROUP BY name");
  std::set<std::string> seen;
  while (ended.step()) seen.insert(ended.text(0));
  std::vector<Problem> unfinished;
  read_rows(suite, [&] {
    for (const Json& problem : parse_json(suite.text(0))) {
      if (seen.insert(json_text(problem)).second) unfinished.push_back(problem_from_json(problem));
    }
  });
  return unfinished;
}

}  // namespace mla
