#include "tuning/regions.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "base/portable.hpp"

namespace mla {
namespace {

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

// Finds the nearest measured point on log scales. Refining one batch leaves holes in the next that are as
// near to it as to two points of their own, so equally near points vote. A tied vote goes to the lesser
// point.
class Neighbourhood {
 public:
  explicit Neighbourhood(const Choices& choices) : choices_(choices) {
    for (const auto& [point, timed] : choices) rows_[point.batch].push_back(point.kv_len);
  }

  const std::map<int32_t, std::vector<int32_t>>& rows() const { return rows_; }

  Point nearest_to(Point point) const {
    constexpr int kMostRows = 32;  // on each side
    double least = INFINITY;
    std::set<Point> nearest;
    // Rows are visited outwards, until the batch alone is further off than the best point so far.
    const auto visit = [&](auto row, const auto& end) {
      for (int seen = 0; row != end && seen < kMostRows && distance(row->first, point.batch) <= least;
           ++row, ++seen) {
        const std::vector<int32_t>& lengths = row->second;
        const auto above = std::ranges::lower_bound(lengths, point.kv_len);
        for (auto length = above == lengths.begin() ? above : above - 1;
             length != lengths.end() && length <= above; ++length) {
          const double away = distance(row->first, point.batch) + distance(*length, point.kv_len);
          if (away < least) nearest.clear();
          least = std::min(least, away);
          if (away == least) nearest.insert({row->first, *length});
        }
      }
    };
    const auto own_row = rows_.lower_bound(point.batch);
    visit(own_row, rows_.end());
    visit(std::make_reverse_iterator(own_row), rows_.rend());
    const auto choice_at = [&](Point voter) -> const Timed& { return choices_.at(voter); };
    const auto votes = [&](Point voter) { return std::ranges::count(nearest, choice_at(voter), choice_at); };
    return *std::ranges::max_element(nearest, {}, votes);
  }

 private:
  // The ratio is taken one way round, since log(10) and -log(0.1) differ in the last bit and would not tie.
  static double distance(int32_t from, int32_t to) {
    return from == to ? 0 : std::log(1.0 * std::max(from, to) / std::min(from, to));
  }

  const Choices& choices_;
  std::map<int32_t, std::vector<int32_t>> rows_;  // the lengths at each batch, ascending
};

// The lengths at which every batch gets a cell: all of a grid's, and an even sample of scattered ones.
std::set<int32_t> shared_lengths(const Choices& choices, size_t batches) {
  constexpr size_t kSpareCells = 4096;
  std::set<int32_t> all;
  for (const auto& [point, timed] : choices) all.insert(point.kv_len);
  const size_t stride = ceil_div(all.size() * batches, choices.size() + kSpareCells);
  std::set<int32_t> sample;
  for (size_t index = 0; const int32_t length : all) {
    if (index++ % stride == stride / 2) sample.insert(length);
  }
  return sample;
}

Timed timed_of(const Route& route) { return {route.candidate, route.kernel_hash, route.native}; }

// A hole that is near its nearest point counts that as its measurement.
std::vector<Route> band_at(const Route& prototype, int32_t batch, const std::set<int32_t>& lengths,
                           const Choices& choices, const Neighbourhood& neighbourhood) {
  const auto is_near = [](int64_t a, int64_t b) { return a <= kReach * b && b <= kReach * a; };
  std::vector<Route> band;
  for (const auto& [length, cell] : cells_around(lengths)) {
    const Point nearest = neighbourhood.nearest_to({batch, length});
    const auto& [candidate, kernel_hash, native] = choices.at(nearest);
    if (band.empty() || timed_of(band.back()) != choices.at(nearest)) {
      Route& route = band.emplace_back(prototype);
      route.kv_len = cell;
      route.candidate = candidate;
      route.kernel_hash = kernel_hash;
      route.native = native;
    }
    band.back().kv_len.max = cell.max;
    if (is_near(nearest.batch, batch) && is_near(nearest.kv_len, length))
      band.back().measured.push_back(nearest);
  }
  return band;
}

}  // namespace

int32_t log_midpoint(int32_t low, int32_t high) {
  return std::clamp(static_cast<int32_t>(std::sqrt(static_cast<double>(low) * high)), low, high - 1);
}

void add_regions(const Route& prototype, const Choices& choices, std::vector<Route>& routes) {
  if (choices.empty()) return;
  const Neighbourhood neighbourhood(choices);
  std::set<int32_t> batches;
  for (const auto& [batch, lengths] : neighbourhood.rows()) batches.insert(batch);
  const std::set<int32_t> shared = shared_lengths(choices, batches.size());
  const size_t first = routes.size();
  size_t band_begin = first;
  for (const auto& [batch, batch_cell] : cells_around(batches)) {
    std::set<int32_t> lengths = shared;
    lengths.insert(neighbourhood.rows().at(batch).begin(), neighbourhood.rows().at(batch).end());
    std::vector<Route> band = band_at(prototype, batch, lengths, choices, neighbourhood);
    for (Route& route : band) route.batch = batch_cell;
    const std::span<Route> previous = std::span(routes).subspan(band_begin);
    const auto alike = [](const Route& a, const Route& b) {
      return a.kv_len == b.kv_len && timed_of(a) == timed_of(b);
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
  for (Route& route : std::span(routes).subspan(first)) {
    std::ranges::sort(route.measured);
    route.measured.erase(std::ranges::unique(route.measured).begin(), route.measured.end());
  }
}

}  // namespace mla
