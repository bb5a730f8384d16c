#include "tuning/candidates.hpp"

#include <algorithm>

#include "kernels/catalog.hpp"

namespace mla {
namespace {

// Empty where the task does not ask for the kernel.
std::vector<ParamValues> pins_for(const Suite& suite, const Task& task, const KernelInfo& kernel) {
  std::vector<ParamValues> pins;
  for (const size_t workload : task.workloads) {
    if (suite.kernels[workload].empty()) pins.emplace_back();
    for (const KernelChoice& choice : suite.kernels[workload]) {
      if (kernel.matches(choice.pattern)) std::ranges::move(choice.pins(), std::back_inserter(pins));
    }
  }
  return pins;
}

const Route* runnable_route(const WorkerPool& pool, const RoutingTable& table, const Problem& problem) {
  const Route* route = table.find(problem.geometry, problem.step()).route;
  const KernelInfo* kernel = route == nullptr ? nullptr : pool.find(route->candidate.kernel);
  const bool runs = kernel != nullptr && kernel->unavailable.empty();
  return runs && table.origin().device.stands_for(pool.device()) ? route : nullptr;
}

}  // namespace

void CandidateList::add(const Candidate& candidate) {
  if (std::ranges::find(candidates, candidate) == candidates.end()) candidates.push_back(candidate);
}

CandidateList gather_candidates(WorkerPool& pool, const Suite& suite, const Task& task,
                                const CandidateOptions& options) {
  const Problem& problem = task.problem;
  const mla_step step = problem.step();
  const std::optional<Candidate> fallback =
      options.with_default ? Defaults(pool.device()).of(problem) : std::nullopt;
  CandidateList offered;
  std::vector<std::pair<size_t, Candidate>> ranked;
  for (const KernelInfo& kernel : pool.kernels()) {
    const auto matches = [&](const std::string& pattern) { return kernel.matches(pattern); };
    if (kernel.backend != pool.device().info.backend ||
        !(options.patterns.empty() || std::ranges::any_of(options.patterns, matches)))
      continue;
    const auto propose = [&](const ParamValues& pinned, bool exhaustive) {
      Kernel::Proposal proposal = kernel.unavailable.empty()
                                      ? pool.propose(kernel, problem.geometry, step, pinned, exhaustive)
                                      : Kernel::Proposal{{}, kernel.unavailable};
      if (proposal.candidates.empty()) offered.refusals.emplace(kernel.name, proposal.refusal);
      return proposal.candidates;
    };
    for (const ParamValues& pinned : pins_for(suite, task, kernel)) {
      size_t rank = 0;
      if (pinned.empty() && fallback && fallback->kernel == kernel.name) ranked.emplace_back(rank, *fallback);
      for (const Candidate& candidate : propose(pinned, options.exhaustive))
        ranked.emplace_back(rank++, candidate);
      for (const Rule rule : options.rules) {
        const RuleChoice choice =
            apply_rule(rule, pool.device().info.units, problem.batch, problem.kv_len, problem.geometry);
        if (!pinned.empty() || !matches(choice.family) || !is_built_in(kernel.name)) continue;
        for (const Candidate& candidate : propose(choice.pinned, false)) {
          ranked.emplace_back(rank++, candidate);
          offered.by_rule[rule].push_back(candidate);
        }
      }
    }
  }
  // Each kernel's first offer, then each one's second: a short budget still sees every kernel.
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  for (const auto& [rank, candidate] : ranked) offered.add(candidate);
  return offered;
}

std::optional<Candidate> Defaults::of(const Problem& problem) {
  const auto [entry, is_new] = routers_.try_emplace(sort_key(problem.geometry));
  std::optional<Router>& router = entry->second;
  try {
    if (is_new) router.emplace(device_, problem.geometry, Router::Options{});
  } catch (const Error& error) {
    if (error.status() != MLA_ERROR_UNSUPPORTED) throw;
  }
  return router ? std::optional(*router->choose(problem.step()).candidate) : std::nullopt;
}

CandidateList routed_candidates(WorkerPool& pool, const RoutingTable* table, const Problem& problem) {
  const Route* route = table == nullptr ? nullptr : runnable_route(pool, *table, problem);
  const std::optional<Candidate> candidate =
      route != nullptr ? route->candidate : Defaults(pool.device()).of(problem);
  CandidateList offered;
  if (candidate) offered.add(*candidate);
  return offered;
}

void check_table_covers(const std::string& file, const RoutingTable& table, const WorkerPool& pool,
                        const std::vector<Problem>& problems) {
  std::vector<Problem> lacking = problems;
  std::erase_if(lacking,
                [&](const Problem& problem) { return runnable_route(pool, table, problem) != nullptr; });
  if (lacking.empty()) return;
  const DeviceDescription& measured_on = table.origin().device;
  if (!measured_on.stands_for(pool.device())) {
    reject(
        "{} was measured on another device ({}, not {}), so it has no route for {}; give a table of this one",
        file, measured_on.fingerprint(), pool.device().fingerprint(), problem_list(lacking));
  }
  if (const Route* route = table.find(lacking.front().geometry, lacking.front().step()).route) {
    reject("{} routes {} to {}, which cannot run here; give its --plugin", file, lacking.front().text(),
           route->candidate.kernel);
  }
  reject("{} has no route for {}; tune those shapes and export it again", file, problem_list(lacking));
}

std::string problem_list(const std::vector<Problem>& problems) {
  constexpr size_t kMostNamed = 12;
  std::vector<std::string> texts;
  for (size_t index = 0; index < std::min(problems.size(), kMostNamed); ++index)
    texts.push_back(problems[index].text());
  return fmt::format(
      "{}{}", fmt::join(texts, "; "),
      problems.size() > kMostNamed ? fmt::format("; and {} more", problems.size() - kMostNamed) : "");
}

}  // namespace mla
