#include "tuning/regions.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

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
    for (const auto& [point, candidate] : choices) rows_[point.batch].push_back(point.kv_len);
  }

  const Candidate& nearest_choice(Point point) const {
    double least = INFINITY;
    std::set<Point> nearest;
    // Rows are visited outwards, until the batch alone is further off than the best point so far.
    const auto visit = [&](auto row, const auto& end) {
      for (; row != end && distance(row->first, point.batch) <= least; ++row) {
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
    const auto choice_at = [&](Point voter) -> const Candidate& { return choices_.at(voter); };
    const auto votes = [&](Point voter) { return std::ranges::count(nearest, choice_at(voter), choice_at); };
    return choice_at(*std::ranges::max_element(nearest, {}, votes));
  }

 private:
  // The ratio is taken one way round, since log(10) and -log(0.1) differ in the last bit and would not tie.
  static double distance(int32_t from, int32_t to) {
    return from == to ? 0 : std::log(1.0 * std::max(from, to) / std::min(from, to));
  }

  const Choices& choices_;
  std::map<int32_t, std::vector<int32_t>> rows_;  // the lengths at each batch, ascending
};

}  // namespace

int32_t log_midpoint(int32_t low, int32_t high) {
  return std::clamp(static_cast<int32_t>(std::sqrt(static_cast<double>(low) * high)), low, high - 1);
}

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

}  // namespace mla
