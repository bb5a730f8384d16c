#pragma once

#include <optional>
#include <vector>

#include "device/device.hpp"
#include "kernels/candidate.hpp"
#include "spec/lookup.hpp"
#include "spec/problem.hpp"

namespace mla {

enum class Mode : uint8_t { kGraph, kCold };
inline constexpr Names<Mode, 2> kModes{"mode", {"graph", "cold"}};

using mla_routes::kReach;
using mla_routes::Match;
static_assert(mla_routes::kMaxQLen == MLA_MAX_Q_LEN && mla_routes::kAnyLength == MLA_ANY_LENGTH);

inline constexpr Names<Match, 3> kMatches{"match", {"measured", "nearest", "fallback"}};

// Of a match that has a route.
inline const char* match_reason(Match match) {
  return match == Match::kMeasured ? "this shape was measured" : "the nearest measured shape chose it";
}

inline constexpr int32_t kUnbounded = INT32_MAX;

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
  std::string kernel_hash;          // only where it was timed with another build than the table names
  std::optional<Candidate> native;  // where `candidate` is no built-in kernel's, the best that is
  Region served;                    // its table sets this to reach_of(*this)

  bool operator==(const Route&) const = default;
};

// The part of the route's region that its measurements speak for.
Region reach_of(const Route& route);

// Such a hash is that of the code, a dash, and that of PyTorch's and Triton's versions.
inline bool is_python_build(const std::string& kernel_hash) {
  return kernel_hash.find('-') != std::string::npos;
}

// Where a table's times come from.
struct TableOrigin {
  std::string label;
  DeviceDescription device;
  Mode mode = Mode::kGraph;
  std::map<std::string, std::string> kernel_hashes;
};

// Why `find` has no route for a step of a geometry that the table has.
inline const char* miss_reason(const mla_step& step) {
  return step.max_kv_len == MLA_ANY_LENGTH ? "the table has no route for any length at this q_len and batch"
                                           : "the table has no route near this q_len, batch and length";
}

struct Found {
  const Route* route = nullptr;
  Match match = Match::kFallback;
};

// What spec/lookup.hpp searches.
struct RouteIndex {
  struct Entry : mla_routes::Cell {
    const Route* route;
  };

  std::vector<mla_geometry> geometries;
  std::vector<mla_routes::Point> points;
  std::vector<Entry> entries;  // of the routes that serve anything
  std::vector<mla_routes::Span> grids;
  std::vector<mla_routes::Span> lists;  // kListsEach for each geometry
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
  const RouteIndex& index() const { return index_; }
  const std::vector<mla_geometry>& geometries() const { return index_.geometries; }
  const std::string& kernel_hash(const Route& route) const;  // of the build that it was timed with

  std::optional<size_t> place_of(const mla_geometry& geometry) const;  // among the geometries
  Found find(size_t geometry, const mla_step& step) const;
  Found find(const mla_geometry& geometry, const mla_step& step) const;

 private:
  TableOrigin origin_;
  std::vector<Route> routes_;
  RouteIndex index_;
};

// Of two tables of one device that have no geometry in common.
RoutingTable joined(const RoutingTable& first, const RoutingTable& second);

}  // namespace mla
