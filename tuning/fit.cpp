#include "tuning/fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tuning/draws.hpp"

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
using Choices = std::map<Point, Candidate>;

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

// Each value with the range that it is nearest to.
std::map<int32_t, Range> cells_around(const std::set<int32_t>& values) {
  std::map<int32_t, Range> cells;
  int32_t low = 1;
  for (auto value = values.begin(); value != values.end(); ++value) {
    const auto next = std::next(value);
    cells[*value] = {low, next == values.end() ? kUnbounded : log_midpoint(*value, *next)};
    if (next != values.end()) low = cells[*value].max + 1;
  }
  return cells;
}

// Finds the nearest measured point on log scales; of two that are equally near, the lesser.
class Neighbourhood {
 public:
  explicit Neighbourhood(const Choices& choices) : choices_(choices) {
    for (const auto& [point, candidate] : choices) rows_[point.batch].push_back(point.kv_len);
  }

  const Candidate& nearest_choice(Point point) const {
    std::pair<double, Point> best{INFINITY, point};
    // Rows are visited outwards, until the batch alone is further off than the best point so far.
    const auto visit = [&](auto row, const auto& end) {
      for (; row != end && distance(row->first, point.batch) <= best.first; ++row) {
        const std::vector<int32_t>& lengths = row->second;
        const auto above = std::ranges::lower_bound(lengths, point.kv_len);
        for (auto length = above == lengths.begin() ? above : above - 1;
             length != lengths.end() && length <= above; ++length) {
          best = std::min(best, {distance(row->first, point.batch) + distance(*length, point.kv_len),
                                 {row->first, *length}});
        }
      }
    };
    const auto own_row = rows_.lower_bound(point.batch);
    visit(own_row, rows_.end());
    visit(std::make_reverse_iterator(own_row), rows_.rend());
    return choices_.at(best.second);
  }

 private:
  static double distance(int32_t from, int32_t to) {
    return from == to ? 0 : std::abs(std::log(1.0 * from / to));
  }

  const Choices& choices_;
  std::map<int32_t, std::vector<int32_t>> rows_;  // the lengths at each batch, ascending
};

// Cuts the plane into the cells of the measured batches and lengths, and joins neighbours that agree.
void add_regions(const Route& prototype, const Choices& choices, std::vector<Route>& routes) {
  std::set<int32_t> batches;
  std::set<int32_t> lengths;
  for (const auto& [point, candidate] : choices) {
    batches.insert(point.batch);
    lengths.insert(point.kv_len);
  }
  const std::map<int32_t, Range> length_cells = cells_around(lengths);
  const Neighbourhood neighbourhood(choices);
  size_t band_begin = routes.size();
  for (const auto& [batch, batch_cell] : cells_around(batches)) {
    std::vector<Route> band;
    for (const auto& [length, length_cell] : length_cells) {
      const Candidate& candidate = neighbourhood.nearest_choice({batch, length});
      if (band.empty() || band.back().candidate != candidate) {
        Route& route = band.emplace_back(prototype);
        route.batch = batch_cell;
        route.kv_len = length_cell;
        route.candidate = candidate;
      }
      band.back().kv_len.max = length_cell.max;
      if (choices.contains({batch, length})) band.back().measured.push_back({batch, length});
    }
    const std::span<Route> previous = std::span(routes).subspan(band_begin);
    const auto alike = [](const Route& a, const Route& b) {
      return a.kv_len == b.kv_len && a.candidate == b.candidate;
    };
    if (!std::ranges::equal(previous, band, alike)) {
      band_begin = routes.size();
      std::ranges::move(band, std::back_inserter(routes));
      continue;
    }
    for (size_t i = 0; i < band.size(); ++i) {
      previous[i].batch.max = batch_cell.max;
      std::ranges::copy(band[i].measured, std::back_inserter(previous[i].measured));
    }
  }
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

int32_t log_midpoint(int32_t low, int32_t high) {
  return std::clamp(static_cast<int32_t>(std::sqrt(static_cast<double>(low) * high)), low, high - 1);
}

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
