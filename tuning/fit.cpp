#include "tuning/fit.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>
#include <span>

#include "tuning/any_length.hpp"
#include "tuning/ragged_neighbours.hpp"
#include "tuning/regions.hpp"

namespace mla {
namespace {

// The candidates that a point could take.
struct Options {
  std::set<Timed> tied;        // with the best, within the noise
  std::set<Timed> acceptable;  // those, and any within the merge tolerance
};

struct Measurement {
  const Problem* problem;
  std::vector<CandidateRecord> records;
};

using Measured = std::map<Point, const Measurement*>;

Timed timed_of(const CandidateRecord& record) {
  return {record.candidate, record.trials.front().kernel_hash};
}

// Each step picks the candidate that the most open points accept. Equal claims go by name, not by time, so
// that two tunes give the same table.
Choices choose(std::map<Point, Options> open) {
  Choices choices;
  while (!open.empty()) {
    std::map<Timed, int> claims;
    for (const auto& [point, options] : open) {
      for (const Timed& candidate : options.tied) claims.emplace(candidate, 0);
    }
    for (const auto& [point, options] : open) {
      for (const Timed& candidate : options.acceptable) {
        if (const auto claim = claims.find(candidate); claim != claims.end()) ++claim->second;
      }
    }
    const Timed winner =
        std::ranges::max_element(claims, {}, [](const auto& claim) { return claim.second; })->first;
    std::erase_if(open, [&](const auto& entry) {
      return entry.second.acceptable.contains(winner) && choices.emplace(entry.first, winner).second;
    });
  }
  return choices;
}

void offer(Options& options, const Timed& candidate, double slowdown, double noise) {
  if (slowdown <= 1 + noise) options.tied.insert(candidate);
  if (slowdown <= 1 + std::max(noise, kMergeTolerance)) options.acceptable.insert(candidate);
}

Options options_at(const RaggedNeighbours& neighbours, Point point,
                   const std::vector<CandidateRecord>& records, double least_noise) {
  constexpr double kMostNoise = 0.1;
  const auto slowdown = [&](const CandidateRecord& record) { return neighbours.slowdown(point, record); };
  const CandidateRecord& best = *std::ranges::min_element(records, {}, slowdown);
  const double least = slowdown(best);
  Options options;
  for (const CandidateRecord& record : records) {
    if (!record.is_finalist()) continue;
    const double noise = std::clamp(2 * std::hypot(best.noise(), record.noise()), least_noise, kMostNoise);
    offer(options, timed_of(record), slowdown(record) / least, noise);
  }
  return options;
}

// The smallest worst slowdown, among the candidates that were measured at the most lengths and failed at
// none. Each must have run on short lengths, and have kept up in the finals of every skewed batch.
Options any_length_options(const std::vector<const Measurement*>& lengths, double least_noise) {
  constexpr double kMostSkewedSlowdown = 1.1;
  struct Tally {
    int lengths = 0;
    double worst = 0;
    bool ran_short = false;
    int skewed_finals = 0;
    bool failed = false;
  };
  std::map<Timed, Tally> tallies;
  int skewed_batches = 0;
  for (const auto* measurement : lengths) {
    const double best_us = best_of(measurement->records)->time_us();
    const bool skewed = is_skewed(*measurement->problem);
    skewed_batches += skewed ? 1 : 0;
    for (const CandidateRecord& record : measurement->records) {
      Tally& tally = tallies[timed_of(record)];
      tally.failed = tally.failed || !record.works() || !record.trials.front().serves_any_length;
      if (tally.failed) continue;
      const double slowdown = record.time_us() / best_us;
      ++tally.lengths;
      tally.worst = std::max(tally.worst, slowdown);
      tally.ran_short = tally.ran_short || is_short(*measurement->problem);
      if (skewed && record.is_finalist() && slowdown <= kMostSkewedSlowdown) ++tally.skewed_finals;
    }
  }
  std::erase_if(tallies, [&](const auto& entry) {
    const Tally& tally = entry.second;
    return tally.failed || !tally.ran_short || tally.skewed_finals < std::max(skewed_batches, 1);
  });
  if (tallies.empty()) return {};
  const Tally best = std::ranges::min_element(tallies, {}, [](const auto& entry) {
                       return std::pair(-entry.second.lengths, entry.second.worst);
                     })->second;
  Options options;
  for (const auto& [candidate, tally] : tallies) {
    if (tally.lengths == best.lengths) offer(options, candidate, tally.worst / best.worst, least_noise);
  }
  return options;
}

void fit_lengths(const Route& prototype, const Measured& measured, double least_noise,
                 std::vector<Route>& routes) {
  std::vector<RaggedNeighbours::Measured> grid;
  for (const auto& [point, measurement] : measured)
    grid.push_back({measurement->problem, &measurement->records});
  const RaggedNeighbours neighbours(grid);
  std::map<Point, Options> by_point;
  for (const auto& [point, measurement] : measured)
    by_point[point] = options_at(neighbours, point, measurement->records, least_noise);
  add_regions(prototype, choose(std::move(by_point)), routes);
}

using ByBatch = std::map<int32_t, std::vector<const Measurement*>>;

void fit_any_length(const Route& prototype, const ByBatch& by_batch, double least_noise,
                    std::vector<Route>& routes) {
  std::map<Point, Options> by_point;
  for (const auto& [batch, lengths] : by_batch) {
    Options options = any_length_options(lengths, least_noise);
    if (!options.tied.empty()) by_point[{batch, MLA_ANY_LENGTH}] = std::move(options);
  }
  const size_t first = routes.size();
  add_regions(prototype, choose(std::move(by_point)), routes);
  for (Route& route : std::span(routes).subspan(first)) {
    for (const Point point : std::vector(route.measured)) {
      const auto [shortest, longest] =
          std::ranges::minmax(by_batch.at(point.batch), {},
                              [](const Measurement* measurement) { return measurement->problem->kv_len; });
      route.measured.push_back({point.batch, shortest->problem->kv_len});
      if (longest->problem->kv_len > shortest->problem->kv_len)
        route.measured.push_back({point.batch, longest->problem->kv_len});
    }
  }
}

// So that a reader of the table need not work it out. Routes that stand side by side share their batches.
void cut_to_reach(std::vector<Route>& routes) {
  std::erase_if(routes, [](const Route& route) { return reach_of(route).is_empty(); });
  const auto band_of = [](const Route& route) {
    return std::tuple(sort_key(route.geometry), route.spread, route.q_len, route.any_length, route.batch.min);
  };
  std::map<decltype(band_of(routes.front())), Range> batches;
  for (const Route& route : routes) {
    const Range own = reach_of(route).batch;
    Range& all = batches.try_emplace(band_of(route), own).first->second;
    all = {std::min(all.min, own.min), std::max(all.max, own.max)};
  }
  for (Route& route : routes) {
    route.kv_len = reach_of(route).kv_len;
    route.batch = batches.at(band_of(route));
  }
}

}  // namespace

RoutingTable fit_routes(const Series& series, const std::vector<History>& histories) {
  std::deque<Measurement> measurements;
  std::map<std::tuple<GeometryKey, Spread, int32_t>, Measured> grids;
  std::map<std::pair<GeometryKey, int32_t>, ByBatch> batches;
  for (const History& history : histories) {
    const Problem& problem = history.problem;
    if (history.holdout && (problem.each.empty() || !is_skewed(problem))) continue;
    const Measurement& measurement = measurements.emplace_back(Measurement{&problem, records_of(history)});
    if (best_of(measurement.records) == nullptr) continue;
    batches[{sort_key(problem.geometry), problem.q_len}][problem.batch].push_back(&measurement);
    if (!history.holdout)
      grids[{sort_key(problem.geometry), problem.spread(), problem.q_len}][{problem.batch, problem.kv_len}] =
          &measurement;
  }

  // What repeats of a run differ by, however well the samples within one agree.
  const double least_noise = series.device.info.backend == MLA_BACKEND_CPU ? 0.03 : 0.005;
  std::vector<Route> routes;
  for (const auto& [key, measured] : grids) {
    const Problem& problem = *measured.begin()->second->problem;
    fit_lengths({problem.geometry, problem.spread(), problem.q_len, false}, measured, least_noise, routes);
  }
  for (const auto& [key, by_batch] : batches) {
    const Problem& problem = *by_batch.begin()->second.front()->problem;
    fit_any_length({problem.geometry, Spread::kRagged, problem.q_len, true}, by_batch, least_noise, routes);
  }
  cut_to_reach(routes);

  // The table names one build of each kernel, and a route any other.
  TableOrigin origin{series.label, series.device, series.mode, {}};
  for (Route& route : routes) {
    if (origin.kernel_hashes.try_emplace(route.candidate.kernel, route.kernel_hash).first->second ==
        route.kernel_hash)
      route.kernel_hash.clear();
  }
  return {std::move(origin), std::move(routes)};
}

}  // namespace mla
