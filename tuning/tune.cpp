#include "tuning/tune.hpp"

#include <algorithm>

#include "harness/worker/interrupt.hpp"
#include "kernels/catalog.hpp"
#include "tuning/quality.hpp"
#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

bool is_whole(const std::vector<Outcome>& outcomes) {
  return std::ranges::find(outcomes, Outcome::Kind::kOutOfBudget, &Outcome::kind) == outcomes.end();
}

bool is_whole_trial(const RouteTrial& trial) { return is_whole(trial.outcomes); }

bool has_fault(const Outcome* outcome) {
  return outcome->lacks_kernel() || std::ranges::any_of(outcome->records, [](const CandidateRecord& record) {
           return !record.wrong_build.empty() ||
                  (record.failure() != nullptr && is_fault(record.failure()->status));
         });
}

template <typename Item>
void append(std::vector<Item>& to, std::vector<Item> more) {
  std::ranges::move(more, std::back_inserter(to));
}

class Tuner {
 public:
  Tuner(Sweep& sweep, const Suite& suite, const TuneOptions& options)
      : sweep_(sweep), suite_(suite), options_(options) {
    for (const Task& task : suite.tasks) (task.problem.kv_capacity > 0 ? requests_ : shapes_).push_back(task);
  }

  TuneResult run() {
    std::vector<Outcome> outcomes = measure(entries(shapes_, {Rule::kHybrid}, Purpose::kShape));
    if (is_whole(outcomes) && requests_.empty()) sweep_.finish_suite();
    std::vector<Outcome> draws = try_on_draws(sweep_, outcomes);
    if (options_.refine) {
      const auto more = measure(entries(border_tasks(outcomes, sweep_.fit().table), {}, Purpose::kShape));
      append(draws, try_on_draws(sweep_, more));
      append(outcomes, more);
    }
    std::vector<RouteTrial> any_length = try_requests(outcomes);
    std::vector<Outcome> inexact = measure(inexact_entries(outcomes));
    std::vector<RouteTrial> other_layouts = try_other_layouts();
    replace_wrong_builds(outcomes);

    // Two problems that are the same to a route share it, so one may not have timed it yet.
    Fit fit = sweep_.fit();
    if (const auto untimed = find_routes(outcomes, fit); !untimed.empty() && is_whole(outcomes)) {
      time_routes(outcomes, untimed);
      fit = sweep_.fit();
      find_routes(outcomes, fit);
    }

    std::vector<HeldOut> held_out = hold_out_shapes(outcomes, fit.table);
    append(held_out, hold_out_loads(any_length, fit.table));
    append(any_length, std::move(other_layouts));
    std::vector<Outcome> compared;
    std::vector<Advice> advice;
    if (options_.advice) advice = advise(sweep_, *options_.advice, fit.table, compared);
    const auto is_faulty = [](const Outcome& load) { return has_fault(&load); };
    if (std::ranges::any_of(held_out, is_faulty) || std::ranges::any_of(compared, is_faulty)) {
      fit = sweep_.fit();
      find_routes(outcomes, fit);
    }
    for (HeldOut& load : held_out) name_route(load, fit.table, load.records);
    std::vector<Regret> regret = regrets(held_out, outcomes);
    return {std::move(fit.table), std::move(outcomes),   std::move(inexact),
            std::move(draws),     std::move(any_length), std::move(held_out),
            std::move(regret),    std::move(advice),     std::move(compared)};
  }

 private:
  using Seeds = std::map<size_t, std::vector<Candidate>>;  // by outcome

  std::vector<Outcome> measure(const std::vector<Sweep::Entry>& list) {
    std::vector<Outcome> outcomes = sweep_.measure(list);
    replace_wrong_builds(outcomes);
    return outcomes;
  }

  // A build that a later problem finds wrong may have taken an earlier one's finals.
  void replace_wrong_builds(std::vector<Outcome>& outcomes) {
    for (;;) {
      Seeds again;
      for (size_t index = 0; index < outcomes.size(); ++index) {
        if (std::ranges::any_of(outcomes[index].records,
                                [&](const CandidateRecord& one) { return sweep_.is_outdated(one); }))
          again[index];
      }
      if (again.empty()) return;
      race_again(outcomes, again);
    }
  }

  void race_again(std::vector<Outcome>& outcomes, const Seeds& seeds) {
    std::vector<Sweep::Entry> list;
    for (const auto& [index, seeded] : seeds) {
      const Outcome& outcome = outcomes[index];
      CandidateList offered{.by_rule = outcome.by_rule};
      for (const CandidateRecord& record : outcome.records) offered.add(record.candidate);
      list.push_back({outcome.task, [offered](WorkerPool&) { return offered; }, seeded, outcome.records,
                      outcome.purpose});
    }
    std::vector<Outcome> raced = sweep_.measure(list);
    for (auto next = raced.begin(); const auto& [index, seeded] : seeds) outcomes[index] = std::move(*next++);
  }

  // A route that this run did not offer stays out of its records, unless it fails.
  void time_routes(std::vector<Outcome>& outcomes, const Seeds& routes) {
    std::map<size_t, std::vector<CandidateRecord>> before;
    for (const auto& [index, seeded] : routes) before[index] = outcomes[index].records;
    race_again(outcomes, routes);
    for (const auto& [index, tried] : before) {
      std::erase_if(outcomes[index].records, [&earlier = tried](const CandidateRecord& record) {
        return record.works() && find_working(earlier, record.candidate) == nullptr;
      });
    }
  }

  static void name_route(Outcome& outcome, const RoutingTable& table,
                         const std::vector<CandidateRecord>& records) {
    const std::optional<Candidate> candidate = routed_candidate(outcome, table);
    const CandidateRecord* timed = candidate ? find_finalist(records, *candidate) : nullptr;
    outcome.routed = timed != nullptr ? *timed : CandidateRecord{candidate.value_or(Candidate{})};
  }

  // Gives each measured outcome its route, and returns those that have not run the finals there.
  static Seeds find_routes(std::vector<Outcome>& outcomes, const Fit& fit) {
    std::map<std::string, const History*> histories;
    for (const History& history : fit.histories) {
      if (history.is_shape()) histories[json_text(problem_json(history.problem))] = &history;
    }
    Seeds untimed;
    for (size_t index = 0; index < outcomes.size(); ++index) {
      Outcome& outcome = outcomes[index];
      if (outcome.kind != Outcome::Kind::kMeasured) continue;
      const auto history = histories.find(json_text(problem_json(outcome.task.problem)));
      name_route(outcome, fit.table,
                 history == histories.end() ? outcome.records : records_of(*history->second));
      if (outcome.routed.trials.empty() && !outcome.routed.candidate.kernel.empty())
        untimed[index] = {outcome.routed.candidate};
    }
    return untimed;
  }

  std::vector<RouteTrial> try_requests(const std::vector<Outcome>& outcomes) {
    std::vector<Task> requests = requests_;
    if (!options_.only_routes_of && !options_.is_shard) append(requests, implied_requests(outcomes));
    const auto offered = [this](WorkerPool& pool, const Task& task) { return offers(pool, task, {}); };
    std::vector<RouteTrial> trials =
        try_any_length(sweep_, requests, offered, !options_.exhaustive && !options_.only_routes_of);
    if (requests_.empty() || !std::ranges::all_of(trials, is_whole_trial)) return trials;
    for (const Task& request : requests_) sweep_.mark_finished(request.problem);
    if (is_whole(outcomes)) sweep_.finish_suite();
    return trials;
  }

  // The advice may name a cache that the suite lacks, and the table must then have its routes. Sweeping the
  // peers' knobs there too would cost minutes of compiling.
  std::vector<RouteTrial> try_other_layouts() {
    if (!options_.advice) return {};
    std::vector<Task> requests;
    for (const ServedModel& model : options_.advice->models) append(requests, model.requests);
    Defaults defaults(sweep_.device());
    std::erase_if(requests, [&](const Task& task) { return !defaults.of(task.problem); });
    const auto offered = [this](WorkerPool& pool, const Task& task) {
      CandidateList all = offers(pool, task, {});
      std::erase_if(all.candidates, [](const Candidate& one) { return !is_built_in(one.kernel); });
      return all;
    };
    return try_any_length(sweep_, requests, offered, !options_.exhaustive);
  }

  // Most peers' fp8 kernels round Q. They win no exact route, but users want to see their times.
  std::vector<Sweep::Entry> inexact_entries(const std::vector<Outcome>& outcomes) const {
    const auto is_inexact = [](const KernelInfo& kernel) {
      return kernel.in_python && kernel.precision == MLA_PRECISION_FAST && kernel.unavailable.empty();
    };
    std::vector<Sweep::Entry> list;
    if (options_.only_routes_of || std::ranges::none_of(sweep_.kernels(), is_inexact)) return list;
    for (const Outcome& outcome : outcomes) {
      Task task = outcome.task;
      if (std::exchange(task.problem.geometry.precision, MLA_PRECISION_FAST) == MLA_PRECISION_FAST ||
          outcome.kind == Outcome::Kind::kTooLarge)
        continue;
      const auto offered = [=, this](WorkerPool& pool) {
        CandidateList all{.candidates = offers(pool, task, {}).candidates};
        std::erase_if(all.candidates,
                      [&](const Candidate& one) { return !is_inexact(*pool.find(one.kernel)); });
        return all;
      };
      list.push_back({task, offered, {}, {}, Purpose::kHoldout});
    }
    return list;
  }

  std::vector<HeldOut> hold_out_shapes(const std::vector<Outcome>& outcomes, const RoutingTable& table) {
    auto list = entries(holdout_tasks(outcomes, options_.holdout, options_.holdout_seed),
                        {Rule::kHybrid, Rule::kFixed32, Rule::kVllm}, Purpose::kHoldout);
    seed_with_routes(list, table);
    for (Sweep::Entry& entry : list) {
      if (const auto single = best_single_candidate(outcomes, entry.task.problem.geometry))
        entry.seeded.push_back(*single);
    }
    std::vector<HeldOut> held_out;
    for (Outcome& outcome : measure(list)) held_out.push_back({std::move(outcome), {}});
    return held_out;
  }

  // Each runs twice: as a graph would, and with its lengths as hints.
  std::vector<HeldOut> hold_out_loads(const std::vector<RouteTrial>& trials, const RoutingTable& table) {
    std::vector<Task> loads;
    Random random(mix(options_.holdout_seed, trials.size()));
    while (!trials.empty() && std::ssize(loads) < options_.holdout) {
      const Task& request = trials[random.below(static_cast<int32_t>(trials.size()))].request;
      loads.push_back({draw_load(request.problem, sweep_.device().info.backend == MLA_BACKEND_CPU, random),
                       request.workloads});
    }
    std::vector<Sweep::Entry> list;
    for (const Task& load : loads) {
      for (const bool hinted : {false, true}) {
        Task task = load;
        if (hinted) task.problem.kv_capacity = 0;
        const auto offered = [=, this](WorkerPool& pool) {
          CandidateList all = offers(pool, task, {});
          std::erase_if(all.candidates, [&](const Candidate& one) {
            return pool.find(one.kernel)->sized_by_capacity || (hinted && !is_built_in(one.kernel));
          });
          return all;
        };
        list.push_back({task, offered, {}, {}, Purpose::kHoldout, Depth::kScreen});
      }
    }
    seed_with_routes(list, table);
    std::vector<Outcome> outcomes = sweep_.measure(list);
    std::vector<HeldOut> held_out;
    for (size_t index = 0; index < outcomes.size(); index += 2)
      held_out.push_back({std::move(outcomes[index]), std::move(outcomes[index + 1].records)});
    return held_out;
  }

  void seed_with_routes(std::vector<Sweep::Entry>& list, const RoutingTable& table) const {
    Defaults defaults(sweep_.device());
    for (Sweep::Entry& entry : list) {
      const Problem& problem = entry.task.problem;
      if (const Route* route = table.find(problem.geometry, problem.step()).route)
        entry.seeded.push_back(route->candidate);
      if (const std::optional<Candidate> fallback = defaults.of(problem)) entry.seeded.push_back(*fallback);
    }
  }

  CandidateList offers(WorkerPool& pool, const Task& task, const std::vector<Rule>& rules) const {
    if (options_.only_routes_of) return routed_candidates(pool, options_.only_routes_of.get(), task.problem);
    return gather_candidates(pool, suite_, task,
                             {options_.kernel_patterns, options_.exhaustive, rules, true});
  }

  std::vector<Sweep::Entry> entries(const std::vector<Task>& tasks, const std::vector<Rule>& rules,
                                    Purpose purpose) const {
    std::vector<Sweep::Entry> list;
    list.reserve(tasks.size());
    for (const Task& task : tasks)
      list.push_back({task,
                      [this, task, rules](WorkerPool& pool) { return offers(pool, task, rules); },
                      {},
                      {},
                      purpose});
    return list;
  }

  Sweep& sweep_;
  const Suite& suite_;
  const TuneOptions& options_;
  std::vector<Task> shapes_;
  std::vector<Task> requests_;  // for any length
};

}  // namespace

std::vector<const Outcome*> TuneResult::all_outcomes() const {
  std::vector<const Outcome*> all;
  const auto add = [&](const auto& some) {
    for (const Outcome& outcome : some) all.push_back(&outcome);
  };
  add(outcomes);
  add(inexact);
  add(draws);
  for (const RouteTrial& trial : any_length) add(trial.outcomes);
  add(held_out);
  add(compared);
  return all;
}

bool TuneResult::passed() const { return std::ranges::none_of(all_outcomes(), has_fault); }

bool TuneResult::finished() const {
  return is_whole(outcomes) && std::ranges::all_of(any_length, is_whole_trial);
}

TuneResult tune(Sweep& sweep, const Suite& suite, const TuneOptions& options) {
  try {
    return Tuner(sweep, suite, options).run();
  } catch (const Interrupted&) {
    sweep.fit();
    throw;
  }
}

}  // namespace mla
