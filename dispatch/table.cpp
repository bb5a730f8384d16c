#include "dispatch/table.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/portable.hpp"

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

// Routes come sorted.
void check_apart(const Route& before, const Route& route) {
  if (before.geometry != route.geometry || grid_key(before) != grid_key(route)) return;
  if (before.batch == route.batch ? before.kv_len.max >= route.kv_len.min
                                  : before.batch.max >= route.batch.min)
    reject("the route for {} overlaps the one for {}", region_text(route), region_text(before));
}

// Returns the grids that the routes form.
std::vector<mla_routes::Span> add_entries(std::span<const Route> routes, RouteIndex& index) {
  std::vector<mla_routes::Span> grids;
  for (const Route& route : routes) {
    if (route.served.is_empty()) continue;
    if (grids.empty() || grid_key(*index.entries.back().route) != grid_key(route))
      grids.push_back({static_cast<int>(index.entries.size()), 0});
    ++grids.back().count;
    const auto& [batch, kv_len] = route.served;
    index.entries.push_back(
        {{route.spread == Spread::kRagged, route.q_len, route.any_length, batch.min, batch.max, kv_len.min,
          kv_len.max, route.batch.min, route.batch.max, index.points.data() + index.points.size(),
          static_cast<int>(route.measured.size())},
         &route});
    for (const Point point : route.measured) index.points.push_back({point.batch, point.kv_len});
  }
  return grids;
}

// The nearest q_len on a log scale; then the same spread; then the larger q_len, which has rows to spare. A
// route for any length comes last, and serves only its own q_len.
mla_routes::Span add_list(std::vector<mla_routes::Span> grids, bool any_length, bool ragged, int q_len,
                          RouteIndex& index) {
  const auto rank = [&](mla_routes::Span grid) {
    const mla_routes::Cell& cell = index.entries[grid.first];
    return std::tuple(cell.any_length, 1.0 * std::max(cell.q_len, q_len) / std::min(cell.q_len, q_len),
                      cell.ragged != ragged, -cell.q_len);
  };
  std::erase_if(grids, [&](mla_routes::Span grid) {
    const mla_routes::Cell& cell = index.entries[grid.first];
    if (cell.any_length) return cell.q_len != q_len;
    return any_length || (ragged && !cell.ragged) || std::get<1>(rank(grid)) > kReach;
  });
  std::ranges::sort(grids, {}, rank);
  index.grids.insert(index.grids.end(), grids.begin(), grids.end());
  return {static_cast<int>(index.grids.size() - grids.size()), static_cast<int>(grids.size())};
}

void add_geometry(std::span<const Route> routes, RouteIndex& index) {
  index.geometries.push_back(routes.front().geometry);
  const std::vector<mla_routes::Span> grids = add_entries(routes, index);
  const size_t first = index.lists.size();
  index.lists.resize(first + mla_routes::kListsEach);
  for (const auto& [any_length, ragged] : {std::pair(false, false), {false, true}, {true, true}}) {
    for (int q_len = 1; q_len <= MLA_MAX_Q_LEN; ++q_len)
      index.lists[first + mla_routes::list_for(any_length, ragged, q_len)] =
          add_list(grids, any_length, ragged, q_len, index);
  }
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

RoutingTable::RoutingTable(TableOrigin origin, std::vector<Route> routes)
    : origin_(std::move(origin)), routes_(std::move(routes)) {
  std::ranges::for_each(routes_, check_route);
  const auto place = [](const Route& route) {
    return std::tuple(grid_key(route), route.batch.min, route.kv_len.min);
  };
  std::ranges::sort(routes_, [&](const Route& a, const Route& b) {
    return a.geometry == b.geometry ? place(a) < place(b) : sort_key(a.geometry) < sort_key(b.geometry);
  });
  size_t points = 0;
  for (Route& route : routes_) {
    if (&route != routes_.data()) check_apart((&route)[-1], route);
    std::ranges::sort(route.measured);
    route.served = reach_of(route);
    points += route.measured.size();
  }
  index_.points.reserve(points);  // Entries point into it.
  for (auto first = routes_.begin(); first != routes_.end();) {
    const auto last = std::find_if(first, routes_.end(),
                                   [&](const Route& route) { return route.geometry != first->geometry; });
    add_geometry({std::exchange(first, last), last}, index_);
  }
}

const std::string& RoutingTable::kernel_hash(const Route& route) const {
  const auto named = origin_.kernel_hashes.find(route.candidate.kernel);
  return route.kernel_hash.empty() && named != origin_.kernel_hashes.end() ? named->second
                                                                           : route.kernel_hash;
}

std::optional<size_t> RoutingTable::place_of(const mla_geometry& geometry) const {
  auto found = std::ranges::find(index_.geometries, geometry);
  if (found == index_.geometries.end() && geometry.cp_size > 1) {  // All ranks do the same work.
    found = std::ranges::find_if(index_.geometries, [&](mla_geometry other) {
      other.cp_rank = geometry.cp_rank;
      return other == geometry;
    });
  }
  return found == index_.geometries.end() ? std::nullopt
                                          : std::optional<size_t>(found - index_.geometries.begin());
}

Found RoutingTable::find(size_t geometry, const mla_step& step) const {
  const auto [entry, match] = mla_routes::find(index_.entries.data(), index_.grids.data(),
                                               &index_.lists[geometry * mla_routes::kListsEach], step.batch,
                                               step.max_kv_len, step.q_len, step.total_kv_len);
  return {entry == nullptr ? nullptr : entry->route, match};
}

Found RoutingTable::find(const mla_geometry& geometry, const mla_step& step) const {
  const std::optional<size_t> place = place_of(geometry);
  return place ? find(*place, step) : Found{};
}

RoutingTable joined(const RoutingTable& first, const RoutingTable& second) {
  TableOrigin origin = first.origin();
  origin.kernel_hashes.insert(second.origin().kernel_hashes.begin(), second.origin().kernel_hashes.end());
  std::vector<Route> routes = first.routes();
  routes.insert(routes.end(), second.routes().begin(), second.routes().end());
  return {std::move(origin), std::move(routes)};
}

}  // namespace mla
