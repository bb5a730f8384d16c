#pragma once

#include <array>
#include <vector>

#include "kernels/candidate.hpp"
#include "kernels/geometry.hpp"
#include "runtime/device.hpp"
#include "runtime/names.hpp"

namespace mla {

enum class Mode : uint8_t { kGraph, kCold };
inline constexpr Names<Mode, 2> kModes{"mode", {"graph", "cold"}};

// Named after the length of a batch's sequences: much the same, or not.
enum class Spread : uint8_t { kUniform, kRagged };
inline constexpr Names<Spread, 2> kSpreads{"lengths", {"uniform", "ragged"}};

enum class Match : uint8_t { kMeasured, kNearest, kFallback };
inline constexpr Names<Match, 3> kMatches{"match", {"measured", "nearest", "fallback"}};

// Of a match that has a route.
inline const char* match_reason(Match match) {
  return match == Match::kMeasured ? "this shape was measured" : "the nearest measured shape chose it";
}

inline constexpr int32_t kUnbounded = INT32_MAX;

// A batch is ragged when its mean length is under this share of its longest.
inline constexpr int kRaggedPercent = 75;

// A route serves batches, lengths and query lengths up to this factor from those that it was measured on.
inline constexpr int kReach = 2;

struct Range {
  int32_t min;  // both ends are included
  int32_t max;

  bool operator==(const Range&) const = default;
  bool holds(int32_t value) const { return min <= value && value <= max; }
};

struct Point {
  int32_t batch;
  int32_t kv_len;

  auto operator<=>(const Point&) const = default;
};

struct Region {
  Range batch{1, 0};
  Range kv_len{1, 0};

  bool operator==(const Region&) const = default;
  bool is_empty() const { return batch.max < batch.min || kv_len.max < kv_len.min; }
};

struct Route {
  mla_geometry geometry;
  Spread spread;
  int32_t q_len;
  bool any_length;  // for a graph that is captured before the lengths are known
  Range batch;
  Range kv_len;  // of the longest sequence
  Candidate candidate;
  // Sorted. An any-length route lists each batch with MLA_ANY_LENGTH, and with the shortest and the longest
  // length that it was tried on.
  std::vector<Point> measured;
  std::string kernel_hash;  // only where it was timed with another build than the table names
  Region served;            // its table sets this to reach_of(*this)

  bool operator==(const Route&) const = default;
};

// The part of the route's region that its measurements speak for.
Region reach_of(const Route& route);

// Where a table's times come from.
struct TableOrigin {
  std::string label;
  DeviceDescription device;
  Mode mode = Mode::kGraph;
  std::map<std::string, std::string> kernel_hashes;
};

// Why `find` has no route for a step of a geometry that the table has.
inline const char* miss_reason(const mla_step& step) {
  return step.max_kv_len == MLA_ANY_LENGTH
             ? "no route near this q_len and batch was measured on short, long and skewed lengths"
             : "the table has no route near this q_len, batch and length";
}

struct Found {
  const Route* route = nullptr;
  Match match = Match::kFallback;
};

// The routes of one geometry. It points into its table.
class GeometryRoutes {
 public:
  // The one look-up function: the tuner and the library both use it.
  Found find(const mla_step& step) const;

 private:
  friend class RoutingTable;

  // The ends of some sorted, disjoint ranges.
  class Ends {
   public:
    size_t size() const { return size_; }
    void append(int32_t end);
    size_t count_below(int32_t value) const;

   private:
    // This many are compared at once, without a branch to mispredict. As many more pad the list.
    static constexpr size_t kAtOnce = 12;

    std::vector<int32_t> ends_ = std::vector<int32_t>(kAtOnce, kUnbounded);
    size_t size_ = 0;
  };

  // Routes that share a range of batch.
  struct Band {
    Ends lengths;
    const Route* routes;
  };

  // Routes that differ only in their regions.
  struct Grid {
    Ends batches;
    std::vector<Band> bands;

    const Route& first_route() const { return *bands.front().routes; }
    const Route* find(int32_t batch, int32_t kv_len) const;
  };

  void add(const Route& route);
  void rank_grids();

  mla_geometry geometry_{};
  std::vector<Grid> grids_;
  // [any_length][spread][q_len - 1]: the grids to try, best first.
  std::array<std::array<std::array<std::vector<int>, MLA_MAX_Q_LEN>, 2>, 2> preferences_;
};

class RoutingTable {
 public:
  // Sorts the routes. Rejects regions that are empty or overlap.
  RoutingTable(TableOrigin origin, std::vector<Route> routes);
  RoutingTable(const RoutingTable&) = delete;
  RoutingTable(RoutingTable&&) = default;
  RoutingTable& operator=(const RoutingTable&) = delete;
  RoutingTable& operator=(RoutingTable&&) = default;
  ~RoutingTable() = default;

  const TableOrigin& origin() const { return origin_; }
  const std::vector<Route>& routes() const { return routes_; }
  std::vector<mla_geometry> geometries() const;
  std::string kernel_hash(const Route& route) const;  // of the build that it was timed with

  const GeometryRoutes* routes_of(const mla_geometry& geometry) const;  // null if there are none
  Found find(const mla_geometry& geometry, const mla_step& step) const;

 private:
  TableOrigin origin_;
  std::vector<Route> routes_;
  std::vector<GeometryRoutes> by_geometry_;
};

}  // namespace mla
