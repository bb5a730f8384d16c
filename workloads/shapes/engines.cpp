#include "workloads/shapes/engines.hpp"

#include <algorithm>
#include <set>

#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

constexpr int32_t kLargestGraphBatch = 512;  // in both engines, on a card of 80 GB or more
constexpr int32_t kUsualContext = 128 << 10;

int32_t context_of(const Suite& suite, const mla_geometry& geometry) {
  for (const Stack& stack : suite.stacks) {
    if (stack.max_context > 0 && std::ranges::count(stack.kinds, geometry, &LayerKind::geometry) > 0)
      return std::min(stack.max_context, kUsualContext);
  }
  return kUsualContext;
}

}  // namespace

Suite as_engine_runs(Suite suite, Engine engine, UserChoices chosen) {
  std::set<std::string> seen;
  const auto add = [&](const Task& task) {
    if (seen.insert(json_text(problem_json(task.problem))).second) suite.tasks.push_back(task);
  };
  for (Task task : std::exchange(suite.tasks, {})) {
    Problem& problem = task.problem;
    const bool is_recorded = problem.kv_capacity > 0;  // in an engine, with the page size that it ran on
    const int32_t context = is_recorded ? problem.kv_capacity : context_of(suite, problem.geometry);
    if (!chosen.page_size && !is_recorded) problem.geometry.page_size = facts_of(engine).page_sizes.front();
    problem.kv_capacity = std::max(context, problem.kv_len);
    if (!problem.each.empty()) add(task);
    problem.each.clear();
    problem.ragged = false;
    problem.kv_len = problem.kv_capacity = context;
    if (chosen.batches) {
      problem.batch = band_of(problem.batch).most;
      add(task);
      continue;
    }
    for (problem.batch = 1; problem.batch <= kLargestGraphBatch;
         problem.batch = band_of(problem.batch + 1).most)
      add(task);
  }
  return suite;
}

}  // namespace mla
