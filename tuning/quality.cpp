#include "tuning/quality.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "harness/timing/statistics.hpp"
#include "kernels/kernel.hpp"
#include "tuning/any_length.hpp"
#include "tuning/fit.hpp"
#include "tuning/ragged_neighbours.hpp"
#include "tuning/regions.hpp"

namespace mla {
namespace {

// What stays the same while batch and kv_len vary.
auto grid_key(const Problem& problem) {
  return std::tuple(sort_key(problem.geometry), problem.sm_scale, problem.ragged, problem.q_len);
}

using Grid = std::map<Point, const Outcome*>;

std::vector<Grid> grids_of(const std::vector<Outcome>& outcomes) {
  std::map<decltype(grid_key({})), Grid> by_key;
  for (const Outcome& outcome : outcomes) {
    const Problem& problem = outcome.task.problem;
    if (outcome.kind != Outcome::Kind::kMeasured || !problem.each.empty()) continue;
    by_key[grid_key(problem)][{problem.batch, problem.kv_len}] = &outcome;
  }
  const auto grids = std::views::values(by_key);
  return {grids.begin(), grids.end()};
}

Task task_at(const Grid& grid, Point point) {
  Task task = grid.begin()->second->task;
  task.problem.batch = point.batch;
  task.problem.kv_len = point.kv_len;
  return task;
}

// No larger than the grid's largest problem, which is known to fit the device.
std::optional<Point> draw_point(const Grid& grid, Random& random) {
  Range lengths{kUnbounded, 1};
  int64_t most_tokens = 0;
  for (const auto& [point, outcome] : grid) {
    lengths = {std::min(lengths.min, point.kv_len), std::max(lengths.max, point.kv_len)};
    most_tokens = std::max(most_tokens, int64_t{point.batch} * point.kv_len);
  }
  const Point point{random.log_uniform(grid.begin()->first.batch, grid.rbegin()->first.batch),
                    random.log_uniform(lengths.min, lengths.max)};
  if (grid.contains(point) || int64_t{point.batch} * point.kv_len > most_tokens) return std::nullopt;
  return point;
}

bool border_matters(const Outcome& here, const Outcome& there, const RoutingTable& table) {
  constexpr double kClearLoss = 1 + 2 * kMergeTolerance;
  const auto loses = [&](const Outcome& home, const Outcome& away) {
    const CandidateRecord* visitor = routed_record(home, table);
    const CandidateRecord* local = routed_record(away, table);
    if (visitor == nullptr || local == nullptr) return false;
    const CandidateRecord* visit = find_working(away.records, visitor->candidate);
    return visit == nullptr || visit->time_us() > kClearLoss * local->time_us();
  };
  return loses(here, there) && loses(there, here);
}

}  // namespace

std::optional<Candidate> routed_candidate(const Problem& problem, const RoutingTable& table) {
  const Route* route = table.find(problem.geometry, problem.step()).route;
  return route != nullptr ? route->candidate : default_candidate(table.origin().device, problem);
}

const CandidateRecord* routed_record(const Outcome& outcome, const RoutingTable& table) {
  const std::optional<Candidate> candidate = routed_candidate(outcome.task.problem, table);
  return candidate ? find_working(outcome.records, *candidate) : nullptr;
}

std::vector<Task> holdout_tasks(const std::vector<Outcome>& measured, int count, uint64_t seed) {
  constexpr int kDrawsEach =
      200;  // A narrow grid may have fewer shapes between its points than are asked for.
  std::vector<Grid> grids = grids_of(measured);
  std::set<std::pair<size_t, Point>> taken;
  std::vector<Task> tasks;
  Random random(seed);
  for (int draw = 0; !grids.empty() && std::ssize(tasks) < count && draw < kDrawsEach * count; ++draw) {
    const size_t index = random.below(static_cast<int32_t>(grids.size()));
    const std::optional<Point> point = draw_point(grids[index], random);
    if (point && taken.emplace(index, *point).second) tasks.push_back(task_at(grids[index], *point));
  }
  return tasks;
}

std::vector<Task> border_tasks(const std::vector<Outcome>& measured, const RoutingTable& table) {
  std::vector<Task> tasks;
  for (const Grid& grid : grids_of(measured)) {
    std::map<int32_t, Point> last_at_batch;
    std::map<int32_t, Point> last_at_length;
    for (const auto& [point, outcome] : grid) {
      for (auto [lasts, line] :
           {std::pair(&last_at_batch, point.batch), std::pair(&last_at_length, point.kv_len)}) {
        const Point before = std::exchange(lasts->try_emplace(line, point).first->second, point);
        if (before == point || !border_matters(*grid.at(before), *outcome, table)) continue;
        const Point middle = before.batch == point.batch
                                 ? Point{point.batch, log_midpoint(before.kv_len, point.kv_len)}
                                 : Point{log_midpoint(before.batch, point.batch), point.kv_len};
        if (!grid.contains(middle)) tasks.push_back(task_at(grid, middle));
      }
    }
  }
  return tasks;
}

std::vector<Task> wave_edge_tasks(const std::vector<Outcome>& measured, const RoutingTable& table) {
  constexpr int kMostUnitsEach = 4;  // With more for each sequence, losing one is a small step.
  const int units = table.origin().device.info.units;
  std::vector<Task> tasks;
  for (const Grid& grid : grids_of(measured)) {
    std::set<Point> edges;
    for (const auto& [point, outcome] : grid) {
      const int units_each = units / point.batch;
      if (units_each < 1 || units_each > kMostUnitsEach) continue;
      const CandidateRecord* routed = routed_record(*outcome, table);
      if (routed == nullptr || !kernel_matches("splitk", routed->candidate.kernel)) continue;
      const Point edge{units / units_each + 1, point.kv_len};
      if (edge.batch < grid.rbegin()->first.batch && !grid.contains(edge)) edges.insert(edge);
    }
    for (const Point edge : edges) tasks.push_back(task_at(grid, edge));
  }
  return tasks;
}

std::vector<std::pair<Task, CandidateList>> skewed_tasks(const std::vector<Outcome>& measured) {
  std::map<std::pair<GeometryKey, int32_t>, std::vector<const Outcome*>> workloads;
  for (const Outcome& outcome : measured) {
    const Problem& problem = outcome.task.problem;
    if (outcome.kind == Outcome::Kind::kMeasured)
      workloads[{sort_key(problem.geometry), problem.q_len}].push_back(&outcome);
  }
  const auto problem_of = [](const Outcome* outcome) -> const Problem& { return outcome->task.problem; };
  std::vector<std::pair<Task, CandidateList>> tasks;
  for (const auto& [key, outcomes] : workloads) {
    const Problem& longest = problem_of(
        std::ranges::max(outcomes, {}, [&](const Outcome* one) { return problem_of(one).kv_len; }));
    if (!is_long(longest)) continue;
    std::map<int32_t, std::vector<const Outcome*>> by_batch;
    for (const Outcome* outcome : outcomes) by_batch[problem_of(outcome).batch].push_back(outcome);
    for (const auto& [batch, lengths] : by_batch) {
      if (std::ranges::none_of(lengths, is_short, problem_of) ||
          std::ranges::any_of(lengths, is_skewed, problem_of))
        continue;
      CandidateList offered;
      for (const CandidateRecord& record : lengths.front()->records) {
        const auto works_at = [&](const Outcome* other) {
          return find_working(other->records, record.candidate) != nullptr;
        };
        if (std::ranges::all_of(lengths, works_at) && record.trials.front().serves_any_length)
          offered.add(record.candidate);
      }
      if (offered.candidates.empty()) continue;
      const Task& like = lengths.front()->task;
      tasks.emplace_back(Task{skewed_like(like.problem, longest.kv_len), like.workloads}, std::move(offered));
    }
  }
  return tasks;
}

std::map<size_t, std::vector<Candidate>> challengers_of(const std::vector<Outcome>& measured) {
  std::map<size_t, std::vector<Candidate>> by_outcome;
  for (const Grid& grid : grids_of(measured)) {
    std::vector<RaggedNeighbours::Measured> shapes;
    for (const auto& [point, outcome] : grid) shapes.push_back({&outcome->task.problem, &outcome->records});
    const RaggedNeighbours neighbours(shapes);
    for (const auto& [point, outcome] : grid) {
      std::vector<Candidate> challengers = neighbours.challengers(point);
      if (!challengers.empty()) by_outcome[outcome - measured.data()] = std::move(challengers);
    }
  }
  return by_outcome;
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

std::vector<Regret> regrets(const std::vector<Outcome>& held_out, const std::vector<Outcome>& measured,
                            const RoutingTable& table) {
  using TimeOf = std::function<std::optional<double>(const Outcome&)>;
  const auto time_of = [](const CandidateRecord* record) {
    return record == nullptr || !record->is_finalist() ? std::nullopt : std::optional(record->time_us());
  };
  std::vector<std::pair<std::string, TimeOf>> policies{
      {"table", [&](const Outcome& outcome) { return time_of(routed_record(outcome, table)); }},
      {"best single", [&](const Outcome& outcome) {
         const auto single = best_single_candidate(measured, outcome.task.problem.geometry);
         return time_of(single ? find_working(outcome.records, *single) : nullptr);
       }}};
  for (const std::string_view name : kRules.names) {
    policies.emplace_back(
        name, [name](const Outcome& outcome) { return outcome.rule_time_us(kRules.parse(name)); });
  }

  std::vector<Regret> results;
  for (const auto& [policy, policy_time] : policies) {
    Regret regret{.policy = policy};
    std::vector<double> ratios;
    for (const Outcome& outcome : held_out) {
      const CandidateRecord* best = best_of(outcome.records);
      const std::optional<double> time_us = policy_time(outcome);
      if (best == nullptr || !time_us) continue;
      ratios.push_back(std::max(*time_us / best->time_us(), 1.0));
      if (ratios.back() <= regret.worst) continue;
      regret.worst = ratios.back();
      regret.worst_shape = outcome.task.problem.text();
    }
    if (ratios.empty()) continue;
    regret.shapes = ratios.size();
    regret.geomean = geomean(ratios);
    results.push_back(regret);
  }
  return results;
}

}  // namespace mla
