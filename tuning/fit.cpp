#include "tuning/fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tuning/draws.hpp"
#include "tuning/regions.hpp"

namespace mla {
namespace {

// The candidates that a point could take.
struct Options {
  std::set<Candidate> tied;        // with the best, within the noise
  std::set<Candidate> acceptable;  // those, and any within the merge tolerance
};

struct Measurement {
  const Problem* problem;
  std::vector<Standing> standings;
};

using Measured = std::map<Point, Measurement>;

// Each step picks the candidate that the most open points accept. Equal claims go by name, not by time, so
// that two tunes give the same table.
Choices choose(std::map<Point, Options> open) {
  Choices choices;
  while (!open.empty()) {
    std::map<Candidate, int> claims;
    for (const auto& [point, options] : open) {
      for (const Candidate& candidate : options.tied) claims.emplace(candidate, 0);
    }
    for (const auto& [point, options] : open) {
      for (const Candidate& candidate : options.acceptable) {
        if (const auto claim = claims.find(candidate); claim != claims.end()) ++claim->second;
      }
    }
    const Candidate winner =
        std::ranges::max_element(claims, {}, [](const auto& claim) { return claim.second; })->first;
    std::erase_if(open, [&](const auto& entry) {
      return entry.second.acceptable.contains(winner) && choices.emplace(entry.first, winner).second;
    });
  }
  return choices;
}

void offer(Options& options, const Candidate& candidate, double slowdown, double noise) {
  if (slowdown <= 1 + noise) options.tied.insert(candidate);
  if (slowdown <= 1 + std::max(noise, kMergeTolerance)) options.acceptable.insert(candidate);
}

Options options_at(const Draws& draws, Point point, const std::vector<Standing>& standings,
                   double least_noise) {
  constexpr double kMostNoise = 0.1;
  const auto slowdown = [&](const Standing& standing) { return draws.slowdown(point, standing); };
  const Standing& best = *std::ranges::min_element(standings, {}, slowdown);
  const double least = slowdown(best);
  Options options;
  for (const Standing& standing : standings) {
    if (!standing.is_finalist()) continue;
    const double noise = std::clamp(2 * std::hypot(best.noise(), standing.noise()), least_noise, kMostNoise);
    offer(options, standing.candidate, slowdown(standing) / least, noise);
  }
  return options;
}

// The smallest worst slowdown, among the candidates that were measured at the most lengths and failed at
// none.
Options any_length_options(const std::vector<const std::vector<Standing>*>& lengths, double least_noise) {
  struct Record {
    int lengths = 0;
    double worst = 0;
    bool failed = false;
  };
  std::map<Candidate, Record> records;
  for (const std::vector<Standing>* standings : lengths) {
    const double best_us = best_of(*standings)->time_us();
    for (const Standing& standing : *standings) {
      Record& record = records[standing.candidate];
      record.failed = record.failed || !standing.works() || !standing.trials.front().serves_any_length;
      if (!record.failed) record = {record.lengths + 1, std::max(record.worst, standing.time_us() / best_us)};
    }
  }
  std::erase_if(records, [](const auto& entry) { return entry.second.failed; });
  if (records.empty()) return {};
  const Record best = std::ranges::min_element(records, {}, [](const auto& entry) {
                        return std::pair(-entry.second.lengths, entry.second.worst);
                      })->second;
  Options options;
  for (const auto& [candidate, record] : records) {
    if (record.lengths == best.lengths) offer(options, candidate, record.worst / best.worst, least_noise);
  }
  return options;
}

// The batches that can speak for all lengths. One says little about other lengths if it has few points, or
// stops short of both a smaller and a larger batch, as those that refining adds do.
std::vector<int32_t> well_covered_batches(const Measured& measured) {
  std::map<int32_t, std::vector<int32_t>> rows;
  for (const auto& [point, measurement] : measured) rows[point.batch].push_back(point.kv_len);
  std::vector<Range> spans;
  spans.reserve(rows.size());
  for (const auto& [batch, lengths] : rows) spans.push_back({lengths.front(), lengths.back()});
  const auto hull = [](Range a, Range b) { return Range{std::min(a.min, b.min), std::max(a.max, b.max)}; };
  std::vector<Range> below(spans.size());
  std::vector<Range> above(spans.size());
  std::partial_sum(spans.begin(), spans.end(), below.begin(), hull);
  std::partial_sum(spans.rbegin(), spans.rend(), above.rbegin(), hull);

  std::vector<int32_t> batches;
  size_t most_lengths = 0;
  for (size_t i = 0; const auto& [batch, lengths] : rows) {
    if (spans[i].min <= std::max(below[i].min, above[i].min) &&
        spans[i].max >= std::min(below[i].max, above[i].max)) {
      batches.push_back(batch);
      most_lengths = std::max(most_lengths, lengths.size());
    }
    ++i;
  }
  std::erase_if(batches, [&](int32_t batch) { return 2 * rows.at(batch).size() < most_lengths; });
  return batches;
}

// How far a grid's points reach, with room to spare.
std::pair<Range, Range> reach_of(const Measured& measured) {
  constexpr int64_t kReach = 2;
  const auto widened = [](int64_t low, int64_t high) {
    return Range{static_cast<int32_t>(std::max<int64_t>(low / kReach, 1)),
                 static_cast<int32_t>(std::min<int64_t>(high * kReach, kUnbounded))};
  };
  const auto [shortest, longest] =
      std::ranges::minmax_element(measured, {}, [](const auto& entry) { return entry.first.kv_len; });
  return {widened(measured.begin()->first.batch, measured.rbegin()->first.batch),
          widened(shortest->first.kv_len, longest->first.kv_len)};
}

// What suits ragged lengths suits even ones too. So where ragged shapes were measured further out, uniform
// routes stop and leave the rest to those.
void yield_to_ragged(std::span<Route> routes, const Measured& uniform, const Measured& ragged) {
  const auto clip = [](Range& range, Range own, Range other) {
    if (other.min < own.min) range.min = std::max(range.min, own.min);
    if (other.max > own.max) range.max = std::min(range.max, own.max);
  };
  const auto [own_batches, own_lengths] = reach_of(uniform);
  const auto [other_batches, other_lengths] = reach_of(ragged);
  for (Route& route : routes) {
    if (route.any_length) continue;
    clip(route.batch, own_batches, other_batches);
    clip(route.kv_len, own_lengths, other_lengths);
  }
}

void fit_grid(Route prototype, const Measured& measured, double least_noise, std::vector<Route>& routes) {
  std::vector<Draws::Measured> grid;
  for (const auto& [point, measurement] : measured)
    grid.push_back({measurement.problem, &measurement.standings});
  const Draws draws(grid);

  std::map<Point, Options> by_point;
  std::map<int32_t, std::vector<const std::vector<Standing>*>> by_batch;
  for (const auto& [point, measurement] : measured) {
    by_point[point] = options_at(draws, point, measurement.standings, least_noise);
    by_batch[point.batch].push_back(&measurement.standings);
  }
  add_regions(prototype, choose(std::move(by_point)), routes);

  std::map<Point, Options> any_length;
  for (const int32_t batch : well_covered_batches(measured)) {
    Options options = any_length_options(by_batch.at(batch), least_noise);
    if (!options.tied.empty()) any_length[{batch, MLA_ANY_LENGTH}] = std::move(options);
  }
  prototype.any_length = true;
  add_regions(prototype, choose(std::move(any_length)), routes);
}

}  // namespace

RoutingTable fit_routes(const Series& series, const std::vector<History>& histories) {
  std::map<std::tuple<decltype(sort_key({})), Spread, int32_t>, std::pair<Route, Measured>> grids;
  std::map<std::string, std::string> hashes;
  for (const History& history : histories) {
    std::vector<Standing> standings = standings_of(history);
    if (history.holdout || best_of(standings) == nullptr) continue;
    for (const Standing& standing : standings)
      hashes[standing.candidate.kernel] = standing.trials.front().kernel_hash;
    const Problem& problem = history.problem;
    auto& [prototype, measured] = grids[{sort_key(problem.geometry), problem.spread(), problem.q_len}];
    prototype = {.geometry = problem.geometry,
                 .spread = problem.spread(),
                 .q_len = problem.q_len,
                 .any_length = false};
    measured[{problem.batch, problem.kv_len}] = {&problem, std::move(standings)};
  }

  // What repeats of a run differ by, however well the samples within one agree.
  const double least_noise = series.device.info.backend == MLA_BACKEND_CPU ? 0.03 : 0.005;
  std::vector<Route> routes;
  for (const auto& [key, grid] : grids) {
    const auto& [prototype, measured] = grid;
    const size_t first = routes.size();
    fit_grid(prototype, measured, least_noise, routes);
    const auto ragged = grids.find({sort_key(prototype.geometry), Spread::kRagged, prototype.q_len});
    if (prototype.spread == Spread::kUniform && ragged != grids.end()) {
      yield_to_ragged(std::span(routes).subspan(first), measured, ragged->second.second);
    }
  }
  TableOrigin origin{series.label, series.device, series.mode, {}};
  for (const Route& route : routes)
    origin.kernel_hashes[route.candidate.kernel] = hashes.at(route.candidate.kernel);
  return {std::move(origin), std::move(routes)};
}

}  // namespace mla
