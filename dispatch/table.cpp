#include "dispatch/table.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/portable.hpp"

namespace mla {
namespace {

auto grid_key(const Route& route) { return std::tuple(route.spread, route.q_len, route.any_length); }

std::string region_text(const Route& route) {
  return fmt::format("{}, q_len {}, batch {} to {}, kv_len {} to {}", geometry_text(route.geometry),
                     route.q_len, route.batch.min, route.batch.max, route.kv_len.min, route.kv_len.max);
}

void check_route(const Route& route) {
  check_geometry_is_valid(route.geometry);
  const auto is_empty = [](Range range) { return range.min < 1 || range.max < range.min; };
  if (is_empty(route.batch) || is_empty(route.kv_len) || !Range{1, MLA_MAX_Q_LEN}.holds(route.q_len)) {
    reject("the route for {} covers nothing", region_text(route));
  }
}

Range within_reach(Range range, Range measured) {
  return {std::max(range.min, ceil_div(measured.min, kReach)),
          static_cast<int32_t>(std::min<int64_t>(range.max, int64_t{kReach} * measured.max))};
}

}  // namespace

Region reach_of(const Route& route) {
  Region hull{{kUnbounded, 0}, {kUnbounded, 0}};
  for (const auto [batch, kv_len] : route.measured) {
    if (batch < 1 || kv_len < 1 || batch > MLA_MAX_KV_LEN || kv_len > MLA_MAX_KV_LEN) continue;
    hull = {{std::min(hull.batch.min, batch), std::max(hull.batch.max, batch)},
            {std::min(hull.kv_len.min, kv_len), std::max(hull.kv_len.max, kv_len)}};
  }
  if (hull.is_empty()) return {};
  return {within_reach(route.batch, hull.batch),
          route.any_length ? route.kv_len : within_reach(route.kv_len, hull.kv_len)};
}

void GeometryRoutes::Ends::append(int32_t end) {
  ends_[size_++] = end;
  ends_.push_back(kUnbounded);
}

inline size_t GeometryRoutes::Ends::count_below(int32_t value) const {
  size_t first = 0;
  for (size_t count = size_; count > kAtOnce; count -= count / 2)
    first += ends_[first + count / 2 - 1] < value ? count / 2 : 0;
  // Compilers do not vectorise so short a loop by themselves.
  using Four = int32_t __attribute__((vector_size(16)));
  Four below{};
  for (size_t index = 0; index < kAtOnce; index += 4) {
    Four ends;
    std::memcpy(&ends, &ends_[first + index], sizeof(ends));
    below -= ends < value;  // true is -1
  }
  return first + below[0] + below[1] + below[2] + below[3];
}

inline const Route* GeometryRoutes::Grid::find(int32_t batch, int32_t kv_len) const {
  const size_t band_index = batches.count_below(batch);
  if (band_index == batches.size()) return nullptr;
  const Band& band = bands[band_index];
  const size_t index = band.lengths.count_below(kv_len);
  if (index == band.lengths.size()) return nullptr;
  const Route& route = band.routes[index];
  return route.served.batch.holds(batch) && route.served.kv_len.holds(kv_len) ? &route : nullptr;
}

Found GeometryRoutes::find(const mla_step& step) const {
  if (!Range{1, MLA_MAX_Q_LEN}.holds(step.q_len)) return {};
  const bool any_length = step.max_kv_len == MLA_ANY_LENGTH;
  // `&` and not `&&`: shapes vary from step to step, so these branches would be mispredicted.
  const bool spread_matters = !any_length & (step.total_kv_len != MLA_ANY_LENGTH) & (step.batch > 1);
  const bool ragged =
      spread_matters & (100 * step.total_kv_len < int64_t{kRaggedPercent} * step.batch * step.max_kv_len);
  // Equal lengths say nothing of a batch whose typical sequence is out of their reach.
  const bool too_uneven =
      spread_matters & (kReach * step.total_kv_len < int64_t{step.batch} * step.max_kv_len);
  // Lengths that nobody knows yet will most likely be ragged.
  for (const int grid : preferences_[any_length ? 1 : 0][(ragged | any_length) ? 1 : 0][step.q_len - 1]) {
    const Route* route = grids_[grid].find(step.batch, std::max(step.max_kv_len, 1));
    if (route == nullptr || (too_uneven && route->spread == Spread::kUniform)) continue;
    // The test that nearly always fails comes first, since it predicts well.
    const bool measured =
        std::ranges::find(route->measured, step.max_kv_len, &Point::kv_len) != route->measured.end() &&
        std::ranges::binary_search(route->measured, Point{step.batch, step.max_kv_len}) &&
        route->q_len == step.q_len && (!spread_matters || ragged == (route->spread == Spread::kRagged));
    return {route, measured ? Match::kMeasured : Match::kNearest};
  }
  return {};
}

// Routes come sorted, from one array.
void GeometryRoutes::add(const Route& route) {
  const bool same_grid = !grids_.empty() && grid_key(grids_.back().first_route()) == grid_key(route);
  Grid& grid = same_grid ? grids_.back() : grids_.emplace_back();
  const Route* before = same_grid ? &route - 1 : nullptr;
  const bool same_band = same_grid && before->batch == route.batch;
  if (same_band ? before->kv_len.max >= route.kv_len.min : same_grid && before->batch.max >= route.batch.min)
    reject("the route for {} overlaps the one for {}", region_text(route), region_text(*before));
  if (!same_band) {
    grid.batches.append(route.batch.max);
    grid.bands.push_back({{}, &route});
  }
  grid.bands.back().lengths.append(route.kv_len.max);
}

// The nearest q_len on a log scale; then the same spread; then the larger q_len, which has rows to spare.
void GeometryRoutes::rank_grids() {
  for (int q_len = 1; q_len <= MLA_MAX_Q_LEN; ++q_len) {
    for (const Spread spread : {Spread::kUniform, Spread::kRagged}) {
      const auto rank = [&](int grid) {
        const Route& route = grids_[grid].first_route();
        return std::tuple(1.0 * std::max(route.q_len, q_len) / std::min(route.q_len, q_len),
                          route.spread != spread, -route.q_len);
      };
      for (int grid = 0; grid < std::ssize(grids_); ++grid) {
        if (std::get<0>(rank(grid)) > kReach) continue;
        auto& list =
            preferences_[grids_[grid].first_route().any_length ? 1 : 0][static_cast<int>(spread)][q_len - 1];
        list.insert(std::ranges::upper_bound(list, rank(grid), {}, rank), grid);
      }
    }
  }
}

RoutingTable::RoutingTable(TableOrigin origin, std::vector<Route> routes)
    : origin_(std::move(origin)), routes_(std::move(routes)) {
  std::ranges::for_each(routes_, check_route);
  std::ranges::sort(routes_, {}, [](const Route& route) {
    return std::tuple(sort_key(route.geometry), grid_key(route), route.batch.min, route.kv_len.min);
  });
  for (Route& route : routes_) {
    std::ranges::sort(route.measured);
    route.served = reach_of(route);
    if (by_geometry_.empty() || by_geometry_.back().geometry_ != route.geometry) {
      by_geometry_.emplace_back().geometry_ = route.geometry;
    }
    by_geometry_.back().add(route);
  }
  for (GeometryRoutes& group : by_geometry_) group.rank_grids();
}

std::vector<mla_geometry> RoutingTable::geometries() const {
  std::vector<mla_geometry> geometries;
  std::ranges::transform(by_geometry_, std::back_inserter(geometries), &GeometryRoutes::geometry_);
  return geometries;
}

std::string RoutingTable::kernel_hash(const Route& route) const {
  const auto named = origin_.kernel_hashes.find(route.candidate.kernel);
  return route.kernel_hash.empty() && named != origin_.kernel_hashes.end() ? named->second
                                                                           : route.kernel_hash;
}

const GeometryRoutes* RoutingTable::routes_of(const mla_geometry& geometry) const {
  for (const GeometryRoutes& group : by_geometry_) {
    if (group.geometry_ == geometry) return &group;
  }
  return nullptr;
}

Found RoutingTable::find(const mla_geometry& geometry, const mla_step& step) const {
  const GeometryRoutes* group = routes_of(geometry);
  return group == nullptr ? Found{} : group->find(step);
}

}  // namespace mla
