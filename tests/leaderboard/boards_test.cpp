#include "leaderboard/boards.hpp"

#include <gtest/gtest.h>

namespace mla {
namespace {

BoardRow row_of(const char* name, double first_us, double second_us, double noise) {
  return {.name = name, .cells = {{first_us, 5, 0.002, noise}, {second_us, 20, 0.004, noise}}};
}

std::string ranks(std::vector<BoardRow> rows) {
  rank_rows(rows);
  std::string text;
  for (const BoardRow& row : rows) text += fmt::format("{}{}{} ", row.tied ? "=" : "", row.rank, row.name);
  return text;
}

TEST(Leaderboard, ARowHasTheGeomeanTheShareOfTheFloorAndTheWorstError) {
  std::vector rows{row_of("a", 10, 40, 0)};
  rank_rows(rows);
  EXPECT_NEAR(rows[0].geomean_us, 20, 1e-9);
  EXPECT_NEAR(rows[0].floor_share, 0.5, 1e-9);
  EXPECT_EQ(rows[0].rel_error, 0.004);
}

TEST(Leaderboard, AGapIsATieOnlyWithinTheNoise) {
  EXPECT_EQ(ranks({row_of("b", 110, 110, 0.01), row_of("a", 100, 100, 0.01)}), "1a 2b ");
  EXPECT_EQ(ranks({row_of("b", 110, 110, 0.06), row_of("a", 100, 100, 0.06)}), "=1a =1b ");
}

TEST(Leaderboard, TiesDoNotChain) {
  EXPECT_EQ(ranks({row_of("a", 100, 100, 0), row_of("b", 101.5, 101.5, 0), row_of("c", 103, 103, 0)}),
            "=1a =1b 3c ");
}

}  // namespace
}  // namespace mla
