#include "tuning/tune.hpp"

#include <algorithm>

#include "harness/worker/interrupt.hpp"

namespace mla {
namespace {

class Tuner {
 public:
  Tuner(Sweep& sweep, const Suite& suite, const TuneOptions& options)
      : sweep_(sweep), suite_(suite), options_(options) {}

  TuneResult run() {
    std::vector<Outcome> outcomes = sweep_.measure(entries(suite_.tasks, {Rule::kHybrid}), false);
    RoutingTable table = sweep_.fit();
    if (options_.refine) {
      // In this order, since a border's winner may itself stand at the edge of a wave.
      for (const auto more_tasks : {border_tasks, wave_edge_tasks}) {
        std::ranges::move(sweep_.measure(entries(more_tasks(outcomes, table), {}), false),
                          std::back_inserter(outcomes));
        table = sweep_.fit();
      }
      race_challengers(outcomes);
      table = sweep_.fit();
    }

    auto held_out = entries(holdout_tasks(outcomes, options_.holdout, options_.holdout_seed),
                            {Rule::kHybrid, Rule::kFixed32, Rule::kVllm});
    for (Sweep::Entry& entry : held_out) {
      const Problem& problem = entry.task.problem;
      if (const Route* route = table.find(problem.geometry, problem.step()).route)
        entry.seeded.push_back(route->candidate);
      if (const auto single = best_single_candidate(outcomes, problem.geometry))
        entry.seeded.push_back(*single);
    }
    TuneResult result{std::move(table), std::move(outcomes), sweep_.measure(held_out, true), {}};
    result.regrets = regrets(result.held_out, result.outcomes, result.table);
    return result;
  }

 private:
  void race_challengers(std::vector<Outcome>& outcomes) {
    const auto challenged = challengers_of(outcomes);
    std::vector<Sweep::Entry> list;
    for (const auto& [index, challengers] : challenged) {
      const Outcome& outcome = outcomes[index];
      Field field;
      for (const Standing& standing : outcome.standings) field.add(standing.candidate);
      list.push_back({outcome.task, [field](WorkerPool&) { return field; }, challengers, outcome.standings});
    }
    std::vector<Outcome> raced = sweep_.measure(list, false);
    for (auto next = raced.begin(); const auto& [index, challengers] : challenged)
      outcomes[index].standings = std::move(next++->standings);
  }

  std::vector<Sweep::Entry> entries(const std::vector<Task>& tasks, const std::vector<Rule>& rules) const {
    std::vector<Sweep::Entry> list;
    list.reserve(tasks.size());
    for (const Task& task : tasks) {
      const auto field = [this, task, rules](WorkerPool& pool) {
        if (options_.only_routes_of) return routed_field(pool, options_.only_routes_of.get(), task.problem);
        return gather_field(pool, suite_, task, {options_.kernel_patterns, options_.exhaustive, rules});
      };
      list.push_back({task, field, {}, {}});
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
  const auto failed = [](const Outcome& outcome) {
    return outcome.kind == Outcome::Kind::kNoWorkingKernel ||
           std::ranges::any_of(outcome.standings, [](const Standing& standing) {
             return standing.failure() != nullptr && is_fault(standing.failure()->status);
           });
  };
  return std::ranges::none_of(outcomes, failed) && std::ranges::none_of(held_out, failed);
}

bool TuneResult::finished() const {
  return std::ranges::find(outcomes, Outcome::Kind::kOutOfBudget, &Outcome::kind) == outcomes.end();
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
