#include "tuning/tune.hpp"

#include <algorithm>

#include "harness/worker/interrupt.hpp"

namespace mla {
namespace {

bool is_whole(const std::vector<Outcome>& outcomes) {
  return std::ranges::find(outcomes, Outcome::Kind::kOutOfBudget, &Outcome::kind) == outcomes.end();
}

bool has_fault(const Outcome& outcome) {
  return outcome.kind == Outcome::Kind::kNoWorkingKernel ||
         std::ranges::any_of(outcome.records, [](const CandidateRecord& record) {
           return !record.wrong_build.empty() ||
                  (record.failure() != nullptr && is_fault(record.failure()->status));
         });
}

class Tuner {
 public:
  Tuner(Sweep& sweep, const Suite& suite, const TuneOptions& options)
      : sweep_(sweep), suite_(suite), options_(options) {}

  TuneResult run() {
    std::vector<Outcome> outcomes = measure(entries(suite_.tasks, {Rule::kHybrid}), false);
    if (is_whole(outcomes)) sweep_.finish_suite();
    if (options_.refine) {
      // In this order, since a border's winner may itself stand at the edge of a wave.
      for (const auto more_tasks : {border_tasks, wave_edge_tasks}) {
        std::ranges::move(measure(entries(more_tasks(outcomes, sweep_.fit().table), {}), false),
                          std::back_inserter(outcomes));
      }
      race_again(outcomes, challengers_of(outcomes), false);
    }
    std::vector<Outcome> skewed = measure(skewed_entries(outcomes), true);
    replace_wrong_builds(outcomes, false);

    // Two problems that are the same to a route share it, so one may not have timed it yet.
    Fit fit = sweep_.fit();
    if (const auto untimed = find_routes(outcomes, fit); !untimed.empty() && is_whole(outcomes)) {
      time_routes(outcomes, untimed);
      fit = sweep_.fit();
      find_routes(outcomes, fit);
    }

    std::vector<Outcome> held_out = measure(held_out_entries(outcomes, fit.table), true);
    if (std::ranges::any_of(held_out, has_fault)) fit = sweep_.fit();
    if (!held_out.empty()) find_routes(outcomes, fit);
    for (Outcome& outcome : held_out) name_route(outcome, fit.table, outcome.records);
    TuneResult result{std::move(fit.table), std::move(outcomes), std::move(skewed), std::move(held_out), {}};
    result.regrets = regrets(result.held_out, result.outcomes, result.table);
    return result;
  }

 private:
  using Seeds = std::map<size_t, std::vector<Candidate>>;  // by outcome

  std::vector<Outcome> measure(const std::vector<Sweep::Entry>& list, bool holdout) {
    std::vector<Outcome> outcomes = sweep_.measure(list, holdout);
    replace_wrong_builds(outcomes, holdout);
    return outcomes;
  }

  // A build that a later problem finds wrong may have taken an earlier one's finals.
  void replace_wrong_builds(std::vector<Outcome>& outcomes, bool holdout) {
    for (;;) {
      Seeds again;
      for (size_t index = 0; index < outcomes.size(); ++index) {
        if (std::ranges::any_of(outcomes[index].records,
                                [&](const CandidateRecord& one) { return sweep_.is_outdated(one); }))
          again[index];
      }
      if (again.empty()) return;
      race_again(outcomes, again, holdout);
    }
  }

  void race_again(std::vector<Outcome>& outcomes, const Seeds& seeds, bool holdout) {
    std::vector<Sweep::Entry> list;
    for (const auto& [index, seeded] : seeds) {
      const Outcome& outcome = outcomes[index];
      CandidateList offered{.by_rule = outcome.by_rule};
      for (const CandidateRecord& record : outcome.records) offered.add(record.candidate);
      list.push_back({outcome.task, [offered](WorkerPool&) { return offered; }, seeded, outcome.records});
    }
    std::vector<Outcome> raced = sweep_.measure(list, holdout);
    for (auto next = raced.begin(); const auto& [index, seeded] : seeds) outcomes[index] = std::move(*next++);
  }

  // A route that this run did not offer stays out of its records, unless it fails.
  void time_routes(std::vector<Outcome>& outcomes, const Seeds& routes) {
    const std::vector<Outcome> before = outcomes;
    race_again(outcomes, routes, false);
    for (const auto& [index, seeded] : routes) {
      std::erase_if(outcomes[index].records, [&tried = before[index].records](const CandidateRecord& record) {
        return record.works() && find_working(tried, record.candidate) == nullptr;
      });
    }
  }

  static void name_route(Outcome& outcome, const RoutingTable& table,
                         const std::vector<CandidateRecord>& records) {
    const std::optional<Candidate> candidate = routed_candidate(outcome.task.problem, table);
    const CandidateRecord* timed = candidate ? find_finalist(records, *candidate) : nullptr;
    outcome.routed = timed != nullptr ? *timed : CandidateRecord{candidate.value_or(Candidate{})};
  }

  // Gives each measured outcome its route, and returns those that have not run the finals there.
  static Seeds find_routes(std::vector<Outcome>& outcomes, const Fit& fit) {
    std::map<std::string, const History*> histories;
    for (const History& history : fit.histories) {
      if (!history.holdout) histories[json_text(problem_json(history.problem))] = &history;
    }
    Seeds untimed;
    for (size_t index = 0; index < outcomes.size(); ++index) {
      Outcome& outcome = outcomes[index];
      if (outcome.kind != Outcome::Kind::kMeasured) continue;
      const auto history = histories.find(json_text(problem_json(outcome.task.problem)));
      name_route(outcome, fit.table,
                 history == histories.end() ? outcome.records : records_of(*history->second));
      if (outcome.routed.trials.empty()) untimed[index] = {outcome.routed.candidate};
    }
    return untimed;
  }

  // The default runs too, so that a route is never the best of a bad lot.
  std::vector<Sweep::Entry> skewed_entries(const std::vector<Outcome>& outcomes) const {
    std::vector<Sweep::Entry> list;
    if (options_.only_routes_of || options_.is_shard) return list;
    for (const auto& [task, contenders] : skewed_tasks(outcomes)) {
      const auto offered = [problem = task.problem, others = contenders](WorkerPool& pool) {
        CandidateList all = routed_candidates(pool, nullptr, problem);
        for (const Candidate& candidate : others.candidates) all.add(candidate);
        return all;
      };
      list.push_back({task, offered, {}, {}});
    }
    return list;
  }

  std::vector<Sweep::Entry> held_out_entries(const std::vector<Outcome>& outcomes,
                                             const RoutingTable& table) const {
    auto list = entries(holdout_tasks(outcomes, options_.holdout, options_.holdout_seed),
                        {Rule::kHybrid, Rule::kFixed32, Rule::kVllm});
    for (Sweep::Entry& entry : list) {
      const Problem& problem = entry.task.problem;
      for (const auto& candidate :
           {routed_candidate(problem, table), best_single_candidate(outcomes, problem.geometry)}) {
        if (candidate) entry.seeded.push_back(*candidate);
      }
    }
    return list;
  }

  std::vector<Sweep::Entry> entries(const std::vector<Task>& tasks, const std::vector<Rule>& rules) const {
    std::vector<Sweep::Entry> list;
    list.reserve(tasks.size());
    for (const Task& task : tasks) {
      const auto offered = [this, task, rules](WorkerPool& pool) {
        if (options_.only_routes_of)
          return routed_candidates(pool, options_.only_routes_of.get(), task.problem);
        return gather_candidates(pool, suite_, task, {options_.kernel_patterns, options_.exhaustive, rules});
      };
      list.push_back({task, offered, {}, {}});
    }
    return list;
  }

  Sweep& sweep_;
  const Suite& suite_;
  const TuneOptions& options_;
};

}  // namespace

bool is_fault(Status status) {
  return status != Status::kOk && status != Status::kUnsupported && status != Status::kOutOfMemory;
}

bool TuneResult::passed() const {
  return std::ranges::none_of(outcomes, has_fault) && std::ranges::none_of(skewed, has_fault) &&
         std::ranges::none_of(held_out, has_fault);
}

bool TuneResult::finished() const { return is_whole(outcomes); }

TuneResult tune(Sweep& sweep, const Suite& suite, const TuneOptions& options) {
  try {
    return Tuner(sweep, suite, options).run();
  } catch (const Interrupted&) {
    sweep.fit();
    throw;
  }
}

}  // namespace mla
