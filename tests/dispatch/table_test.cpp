#include "dispatch/table.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/random.hpp"

namespace mla::test {
namespace {

// Up to 40 of them, some with gaps between, and half of the time with no end.
std::vector<Range> random_ranges(Random& random) {
  std::vector<Range> ranges(1 + random.below(40));
  int32_t end = 0;
  for (Range& range : ranges) {
    range.min = end + 1 + (random.below(4) == 0 ? 1 : 0);
    range.max = end = range.min + random.below(3);
  }
  if (random.below(2) == 0) ranges.back().max = kUnbounded;
  return ranges;
}

TEST(RoutingTable, TwoJoinedTablesKeepAllRoutesAndTheirBuilds) {
  const auto table_of = [](int heads, const std::string& kernel) {
    Route route{.geometry = default_geometry(), .q_len = 1, .batch = {1, 4}, .kv_len = {1, 64}};
    route.geometry.heads = heads;
    route.candidate.kernel = kernel;
    return RoutingTable({.kernel_hashes = {{kernel, kernel + "'s hash"}}}, {route});
  };
  const RoutingTable both = joined(table_of(8, "first"), table_of(16, "second"));
  EXPECT_EQ(both.geometries().size(), 2);
  for (const Route& route : both.routes())
    EXPECT_EQ(both.kernel_hash(route), route.candidate.kernel + "'s hash");
}

TEST(RoutingTable, FindsWhatAScanFinds) {
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    std::vector<Route> routes;
    for (const Range batch : random_ranges(random)) {
      for (const Range kv_len : random_ranges(random))
        routes.push_back(
            {default_geometry(),
             Spread::kUniform,
             1,
             false,
             batch,
             kv_len,
             {},
             {{1 + random.below(60), 1 + random.below(60)}, {1 + random.below(60), 1 + random.below(60)}}});
    }
    const RoutingTable table({}, routes);
    for (int trial = 0; trial < 500; ++trial) {
      const int32_t batch = 1 + random.below(100);
      const int32_t kv_len = 1 + random.below(100);
      const auto scanned = std::ranges::find_if(table.routes(), [&](const Route& route) {
        const auto is_near = [&](int32_t value, int32_t Point::*axis) {
          const auto [least, most] = std::ranges::minmax(route.measured, {}, axis);
          return least.*axis <= 2 * value && value <= 2 * (most.*axis);
        };
        return route.batch.holds(batch) && route.kv_len.holds(kv_len) && is_near(batch, &Point::batch) &&
               is_near(kv_len, &Point::kv_len);
      });
      ASSERT_EQ(table.find(default_geometry(), {batch, 1, kv_len, kv_len}).route,
                scanned == table.routes().end() ? nullptr : &*scanned)
          << "seed " << seed << ", " << batch << " x " << kv_len;
    }
  }
}

}  // namespace
}  // namespace mla::test
