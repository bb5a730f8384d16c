#include "tuning/quality.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "tuning/regions.hpp"

namespace mla {
namespace {

// What stays the same while batch and kv_len vary.
auto grid_key(const Problem& problem) {
  return std::tuple(sort_key(problem.geometry), problem.sm_scale, problem.ragged, problem.q_len,
                    problem.lists);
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

const CandidateRecord* routed_record(const Outcome& outcome, const RoutingTable& table) {
  const std::optional<Candidate> candidate = routed_candidate(outcome, table);
  return candidate ? find_working(outcome.records, *candidate) : nullptr;
}

bool border_matters(const Outcome& here, const Outcome& there, const RoutingTable& table) {
  constexpr double kClearLoss = 1.04;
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

std::optional<Candidate> routed_candidate(const Outcome& outcome, const RoutingTable& table) {
  const Problem& problem = outcome.task.problem;
  const Route* route = table.find(problem.geometry, problem.step()).route;
  return route != nullptr ? route->candidate : outcome.fallback;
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

}  // namespace mla
