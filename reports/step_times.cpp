#include "reports/step_times.hpp"

#include "base/text_table.hpp"

namespace mla {
namespace {

struct StepTime {
  Problem shape;
  double time_us = 0;
  size_t timed_kinds = 0;
};

std::vector<StepTime> step_times(const TuneResult& result, const Stack& stack) {
  if (!stack.counted || stack.kinds.size() < 2) return {};
  std::vector<StepTime> steps;
  std::map<std::string, size_t> places;
  for (const LayerKind& kind : stack.kinds) {
    for (const Outcome& outcome : result.outcomes) {
      const Problem& problem = outcome.task.problem;
      if (problem.geometry != kind.geometry || problem.sm_scale != kind.sm_scale || !has_times(outcome))
        continue;
      Problem shape = problem;
      shape.geometry = stack.kinds.front().geometry;
      shape.sm_scale = stack.kinds.front().sm_scale;
      const auto [place, is_new] = places.try_emplace(json_text(problem_json(shape)), steps.size());
      if (is_new) steps.push_back({shape});
      steps[place->second].time_us += kind.layers * outcome.routed.time_us();
      ++steps[place->second].timed_kinds;
    }
  }
  std::erase_if(steps, [&](const StepTime& step) { return step.timed_kinds != stack.kinds.size(); });
  return steps;
}

}  // namespace

Json step_times_json(const TuneResult& result, const std::vector<Stack>& stacks) {
  Json steps = Json::array();
  for (const Stack& stack : stacks) {
    for (const StepTime& step : step_times(result, stack)) {
      steps.push_back({{"model", stack.text()},
                       {"batch", step.shape.batch},
                       {"kv_len", step.shape.kv_len},
                       {"q_len", step.shape.q_len},
                       {"shape", step.shape.shape_text()},
                       {"attention_us", step.time_us}});
    }
  }
  return steps;
}

std::string step_times_text(const TuneResult& result, const std::vector<Stack>& stacks) {
  std::string text;
  for (const Stack& stack : stacks) {
    const std::vector<StepTime> steps = step_times(result, stack);
    if (steps.empty()) continue;
    TextTable rows({"shape", ">attention us a step"});
    for (const StepTime& step : steps)
      rows.add({step.shape.shape_text(), fmt::format("{:.1f}", step.time_us)});
    text += fmt::format("\nAll layers: {}\n{}", stack.text(), rows.text());
  }
  return text;
}

}  // namespace mla
