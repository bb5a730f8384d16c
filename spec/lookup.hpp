// The route look-up. libmla compiles this file, and `export --format header` copies it, so it needs C++17 and
// nothing else.
#pragma once

#include <cstdint>

namespace mla_routes {

inline constexpr int kAnyLength = 0;
inline constexpr int kMaxQLen = 16;

// A route serves batches, lengths and query lengths up to this factor from those that it was measured on.
inline constexpr int kReach = 2;

// A batch is ragged when its mean length is under this share of its longest.
inline constexpr int kRaggedPercent = 75;

enum class Match : std::uint8_t { kMeasured, kNearest, kFallback };

struct Point {
  int batch;
  int kv_len;
};

// The steps that a route serves. Routes that differ only in batch and kv_len form a grid, which is sorted
// into bands of batches and then by length.
struct Cell {
  bool ragged;
  int q_len;
  bool any_length;
  int batch_min, batch_max, kv_len_min, kv_len_max;
  int band_min, band_max;
  const Point* measured;  // sorted
  int measured_count;
};

// Where a list's items are in an array.
struct Span {
  int first;
  int count;
};

// A geometry has this many lists of the grids to try, best first.
inline constexpr int kListsEach = 3 * kMaxQLen;

// Lengths that nobody knows yet will most likely be ragged.
constexpr int list_for(bool any_length, bool ragged, int q_len) {
  return (any_length ? 2 : ragged ? 1 : 0) * kMaxQLen + q_len - 1;
}

// The first item that is not `before`, or else the last. Shapes vary from step to step, so it has no branch
// to mispredict.
template <typename Item, typename Before>
constexpr const Item& first_not(const Item* items, int count, Before before) {
  for (; count > 1; count -= count / 2) items += count / 2 * static_cast<int>(before(items[count / 2 - 1]));
  return *items;
}

template <typename Route>
struct Answer {
  const Route* route;  // null with kFallback: use a kernel that suits every shape
  Match match;
};

// `Route` is a Cell or derives from one, and `lists` are the geometry's.
template <typename Route>
constexpr Answer<Route> find(const Route* routes, const Span* grids, const Span* lists, int batch, int kv_len,
                             int q_len, std::int64_t total_kv_len) {
  if (q_len < 1 || q_len > kMaxQLen) return {nullptr, Match::kFallback};
  const bool any_length = kv_len == kAnyLength;
  const int length = any_length ? 1 : kv_len;
  const std::int64_t even_total = std::int64_t{batch} * kv_len;
  const bool spread_matters = !any_length && total_kv_len != kAnyLength && batch > 1;
  const bool ragged = spread_matters && 100 * total_kv_len < kRaggedPercent * even_total;

  const Span list = lists[list_for(any_length, ragged, q_len)];
  for (const Span* grid = grids + list.first; grid != grids + list.first + list.count; ++grid) {
    const Route& route = first_not(routes + grid->first, grid->count, [=](const Cell& cell) {
      return (cell.band_max < batch) | ((cell.band_min <= batch) & (cell.kv_len_max < length));
    });
    if (batch < route.batch_min || batch > route.batch_max || length < route.kv_len_min ||
        length > route.kv_len_max)
      continue;
    const Point& point = first_not(route.measured, route.measured_count, [=](const Point& other) {
      return (other.batch < batch) | ((other.batch == batch) & (other.kv_len < kv_len));
    });
    const bool measured = point.kv_len == kv_len && point.batch == batch && route.q_len == q_len &&
                          route.any_length == any_length && (!spread_matters || route.ragged == ragged);
    return {&route, measured ? Match::kMeasured : Match::kNearest};
  }
  return {nullptr, Match::kFallback};
}

}  // namespace mla_routes
