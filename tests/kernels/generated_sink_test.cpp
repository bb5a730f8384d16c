// The sink token of the tuner's own data.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "harness/verify/judge.hpp"
#include "harness/verify/reference.hpp"
#include "support/cases.hpp"

namespace mla::test {
namespace {

Problem grouped_problem(int heads) {
  return {
      .geometry = gqa_geometry(MLA_KV_BF16, heads, 1, 128), .sm_scale = 1 / std::sqrt(128.0), .kv_len = 4096};
}

TEST(GeneratedSink, TowersOverItsRowAndHasAlmostNoValue) {
  for (const int heads : {1, 4}) {
    const Expected expected = expected_of(grouped_problem(heads), 3, {0}, QueryKind::kNormal);
    EXPECT_GT(expected.lse[0], 16) << heads;
    const std::span row(expected.out.data(), 128);
    EXPECT_LT(std::ranges::max(row), 0.01) << heads;
    for (int head = 1; head < heads; ++head) EXPECT_LT(expected.lse[head], 14) << head;
  }
}

TEST(GeneratedSink, LeavesEveryEdgeTokenVisible) {
  for (const int heads : {1, 2}) {
    for (const int lost : {0, 15, 16, 2047, 2048, 4095})
      EXPECT_GT(error_of_losing(grouped_problem(heads), lost, 0), 3 * kExactGate.rel_error)
          << heads << " " << lost;
  }
}

}  // namespace
}  // namespace mla::test
