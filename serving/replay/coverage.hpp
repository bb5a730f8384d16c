// Which shapes a replay hit, and how well the table serves them.
#pragma once

#include <map>

#include "dispatch/table.hpp"

namespace mla::serving {

// The steps whose batch and longest length round up to the same powers of two.
struct HitShape {
  mla_geometry geometry{};
  Point upper{};
  int64_t steps = 0;
  std::string fallback;  // libmla's reason, if the table did not decide some step
  // Times on the few steps where the rules ran too.
  double table_us = 0;
  std::map<std::string, double> rule_us;
};

struct Gap {
  HitShape shape;
  double share;  // of the steps
  std::string reason;
};

class Coverage {
 public:
  HitShape& count(const mla_geometry& geometry, const mla_step& step);

  // The most often hit first. `table` may be null.
  std::vector<Gap> gaps(const RoutingTable* table, int64_t steps) const;

 private:
  std::map<std::pair<GeometryKey, Point>, HitShape> shapes_;
};

}  // namespace mla::serving
