// The race and the fit, on scripted times.
#include <gtest/gtest.h>

#include "base/random.hpp"
#include "tuning/any_length.hpp"
#include "tuning/fit.hpp"
#include "tuning/quality.hpp"
#include "tuning/race.hpp"
#include "tuning/ragged_neighbours.hpp"

namespace mla {
namespace {

using Times = std::map<std::string, double>;

const Series& series() {
  static const Series gpu{
      "test", {.info = {.backend = MLA_BACKEND_CUDA, .units = 132}, .name = "GPU"}, Mode::kGraph};
  return gpu;
}

class ScriptedBench final : public Bench {
 public:
  explicit ScriptedBench(Times times) : times_(std::move(times)) {}

  Trial measure(const Candidate& candidate, const Effort& effort) override {
    calls.push_back(candidate.kernel + (effort.new_data ? "!" : ""));
    Trial trial{.candidate = candidate, .serves_any_length = candidate.kernel != "bmm"};
    if (candidate.kernel == "stale" && effort.new_data) {
      trial.status = Status::kIncorrect;
    } else {
      const bool is_lucky = candidate.kernel == "lucky" && std::ranges::count(calls, "lucky") == 1;
      trial.samples_us = {is_lucky ? 1 : times_.at(candidate.kernel)};
    }
    return trial;
  }

  std::vector<CandidateRecord> records() const {
    std::vector<CandidateRecord> records;
    for (const auto& [kernel, time_us] : times_) records.push_back({{kernel, {}}});
    return records;
  }

  std::vector<std::string> calls;

 private:
  Times times_;
};

Race gpu_race() {
  return {RaceRules::for_backend(MLA_BACKEND_CUDA), [](const Trial&) {}};
}

History raced(const Problem& problem, const Times& times, bool holdout = false) {
  ScriptedBench bench(times);
  std::vector<CandidateRecord> records = bench.records();
  History history{problem, holdout, {}};
  Race race = gpu_race();
  race.handicap = [&](const Candidate& candidate) { return handicap(problem, candidate); };
  race.on_trial = [&](const Trial& trial) { history.trials.push_back({"", trial}); };
  race.run(bench, records);
  return history;
}

Problem at(int batch, int kv_len, int q_len = 1, bool ragged = false) {
  return {.batch = batch, .kv_len = kv_len, .q_len = q_len, .ragged = ragged};
}

std::string routed(const RoutingTable& table, const mla_step& step) {
  const Found found = table.find(default_geometry(), step);
  return (found.route == nullptr ? "" : found.route->candidate.kernel + " ") + kMatches.of(found.match);
}

mla_step step(int batch, int kv_len, int q_len = 1, int64_t total = 0) {
  return {batch, q_len, kv_len, kv_len, total};
}

TEST(Race, DropsLosersAndInterleavesFinalists) {
  ScriptedBench bench({{"a", 10.1}, {"b", 10}, {"slow", 20}});
  std::vector<CandidateRecord> records = bench.records();
  gpu_race().run(bench, records);
  EXPECT_EQ(bench.calls, (std::vector<std::string>{"a", "b", "slow", "b", "a", "b", "a", "b!", "a!"}));
  EXPECT_EQ(best_of(records)->candidate.kernel, "b");

  bench.calls.clear();
  gpu_race().run(bench, records);
  EXPECT_TRUE(bench.calls.empty());
}

TEST(Race, AFinalistThatFailsOnNewDataGivesWay) {
  const RoutingTable table = fit_routes(series(), {raced(at(1, 64), {{"stale", 1}, {"honest", 20}})});
  EXPECT_EQ(routed(table, step(1, 64)), "honest measured");
}

TEST(Race, AFinalistThatWasOnlyLuckyGivesWay) {
  ScriptedBench bench({{"good", 10}, {"lucky", 50}, {"worse", 12}});
  std::vector<CandidateRecord> records = bench.records();
  gpu_race().run(bench, records);
  EXPECT_EQ(best_of(records)->candidate.kernel, "good");
  EXPECT_EQ(std::ranges::count(bench.calls, "worse"), 1);

  bench.calls.clear();
  gpu_race().run(bench, records);
  EXPECT_TRUE(bench.calls.empty());
}

TEST(Race, OutOfTimeStillChecksItsWinnerOnNewData) {
  ScriptedBench bench({{"a", 10}, {"b", 5}});
  std::vector<CandidateRecord> records = bench.records();
  Race race = gpu_race();
  race.out_of_time = [] { return true; };
  race.run(bench, records);
  EXPECT_EQ(bench.calls, (std::vector<std::string>{"a", "a", "a", "a!"}));
}

TEST(Race, TheFastestOfAPublishedGroupRunsTheFinals) {
  ScriptedBench bench({{"a", 10}, {"rule fast", 30}, {"rule slow", 40}});
  std::vector<CandidateRecord> records = bench.records();
  Race race = gpu_race();
  race.published = {{{"rule fast", {}}, {"rule slow", {}}}};
  race.run(bench, records);
  EXPECT_TRUE(records[1].is_finalist());
  EXPECT_FALSE(records[2].is_finalist());
}

TEST(Race, AFinalistThatFailsOnTheEdgesGivesWay) {
  ScriptedBench bench({{"honest", 20}, {"sloppy", 10}});
  std::vector<CandidateRecord> records = bench.records();
  Race race = gpu_race();
  race.check_edges = [](const Candidate& candidate) {
    return candidate.kernel == "sloppy"
               ? std::optional(Trial{.candidate = candidate, .status = Status::kIncorrect})
               : std::nullopt;
  };
  race.run(bench, records);
  EXPECT_EQ(best_of(records)->candidate.kernel, "honest");
}

TEST(Fit, BordersLieHalfwayOnALogScale) {
  const RoutingTable table = fit_routes(
      series(), {raced(at(8, 1024), {{"a", 1}, {"b", 2}}), raced(at(8, 2048), {{"a", 3}, {"b", 2}})});
  EXPECT_EQ(routed(table, step(8, 1024)), "a measured");
  EXPECT_EQ(routed(table, step(8, 1448)), "a nearest");
  EXPECT_EQ(routed(table, step(8, 1449)), "b nearest");
  EXPECT_EQ(routed(table, step(8, 2001)), "b nearest");
  EXPECT_EQ(routed(table, step(8, 2049)), "b nearest");
  EXPECT_EQ(routed(table, step(9, 2048, 2)), "b nearest");
  EXPECT_EQ(routed(table, step(8, 2048, 3)), "fallback");
}

TEST(Fit, EquallyNearPointsVoteOnAHole) {
  const auto hole = [](const std::string& longer, int other_batch) {
    return routed(fit_routes(series(), {raced(at(8, 1024), {{"a", 1}}), raced(at(8, 4096), {{longer, 1}}),
                                        raced(at(other_batch, 2048), {{"b", 1}})}),
                  step(8, 2048));
  };
  EXPECT_EQ(hole("a", 4), "a nearest");
  EXPECT_EQ(hole("b", 16), "b nearest");
  EXPECT_EQ(hole("a", 6), "b nearest");  // That one is nearer.
}

TEST(Fit, AHoleFarFromEveryPointHasNoRoute) {
  const RoutingTable table = fit_routes(
      series(),
      {raced(at(1, 64), {{"a", 1}}), raced(at(1, 65536), {{"b", 1}}), raced(at(64, 64), {{"c", 1}})});
  EXPECT_EQ(routed(table, step(64, 128)), "c nearest");
  EXPECT_EQ(routed(table, step(64, 65536)), "fallback");
  EXPECT_EQ(routed(table, step(1, 2048)), "fallback");
}

TEST(Fit, ScatteredPointsKeepTheirWinnersInFewRoutes) {
  Random random(3);
  std::vector<History> histories;
  for (int batch = 1; batch <= 2000; ++batch)
    histories.push_back(
        raced(at(batch, random.log_uniform(1, 1e5)), {{std::to_string(random.below(20)), 1}}));
  const RoutingTable table = fit_routes(series(), histories);
  EXPECT_LT(table.routes().size(), 5 * histories.size());
  for (const History& history : histories)
    ASSERT_EQ(routed(table, history.problem.step()),
              history.trials.front().trial.candidate.kernel + " measured");
}

TEST(Fit, NeighboursWithinTwoPercentMerge) {
  const auto middle_with = [](double a_us) {
    const Times a_wins{{"a", 100}, {"b", 150}};
    return routed(fit_routes(series(), {raced(at(1, 64), a_wins), raced(at(2, 64), {{"a", a_us}, {"b", 100}}),
                                        raced(at(4, 64), a_wins)}),
                  step(2, 64));
  };
  EXPECT_EQ(middle_with(101.9), "a measured");
  EXPECT_EQ(middle_with(102.1), "b measured");
}

TEST(Fit, OneKernelUnderTwoNamesGivesAStableTable) {
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    std::vector<History> histories;
    for (int batch = 1; batch <= 64; batch *= 2) {
      histories.push_back(
          raced(at(batch, 64), {{"one", 100 + 0.4 * random.unit()}, {"two", 100 + 0.4 * random.unit()}}));
    }
    const RoutingTable table = fit_routes(series(), histories);
    ASSERT_EQ(table.routes().size(), 1);
    for (const Route& route : table.routes()) EXPECT_EQ(route.candidate.kernel, "one");
  }
}

TEST(Fit, AnyLengthTakesTheSmallestWorstSlowdownAndNeverBmm) {
  const RoutingTable table =
      fit_routes(series(), {raced(at(1, 64), {{"bmm", 1}, {"short", 1.1}, {"even", 1.4}}),
                            raced(at(1, 65536), {{"bmm", 10}, {"short", 90}, {"even", 10.3}})});
  EXPECT_EQ(routed(table, step(1, 64)), "bmm measured");
  EXPECT_EQ(routed(table, step(1, MLA_ANY_LENGTH)), "even measured");
}

TEST(Fit, AnyLengthNeedsShortLongAndSkewedBatches) {
  const History short_one = raced(at(8, 1024), {{"few splits", 1}, {"balanced", 1.3}});
  const History long_one = raced(at(8, 65536), {{"few splits", 10}, {"balanced", 11}});
  const History ragged = raced(at(8, 65536, 1, true), {{"few splits", 10}, {"balanced", 11}});
  const History skewed = raced(skewed_like(at(8, 1), 65536), {{"few splits", 50}, {"balanced", 2}}, true);
  const auto any_length = [](const std::vector<History>& histories, int batch = 8) {
    return routed(fit_routes(series(), histories), step(batch, MLA_ANY_LENGTH));
  };
  EXPECT_EQ(any_length({short_one, long_one, ragged}), "fallback");
  EXPECT_EQ(any_length({long_one, skewed}), "fallback");
  EXPECT_EQ(any_length({short_one, long_one, skewed}), "balanced measured");
  EXPECT_EQ(any_length({short_one, long_one, skewed}, 16), "balanced nearest");
  EXPECT_EQ(any_length({short_one, long_one, skewed}, 17), "fallback");
  EXPECT_EQ(any_length({raced(at(8, 1024), {{"few splits", 1}}), skewed}), "fallback");
}

TEST(Fit, RaggedBatchesAreFoundByTheirMeanLength) {
  const RoutingTable table = fit_routes(series(), {raced(at(8, 1000), {{"even", 1}, {"plan", 2}}),
                                                   raced(at(8, 1000, 1, true), {{"even", 2}, {"plan", 1}})});
  EXPECT_EQ(routed(table, step(8, 1000, 1, 7900)), "even measured");
  EXPECT_EQ(routed(table, step(8, 1000, 1, 3000)), "plan measured");
}

TEST(Fit, EvenSplitsNeedAClearLeadOnRaggedLengths) {
  const auto route_of = [](const Problem& problem, double balanced_us) {
    const History history = raced(problem, {{"splitk_gpu", 100}, {"persistent_gpu", balanced_us}});
    EXPECT_EQ(best_of(records_of(history))->candidate.kernel, "splitk_gpu");
    return routed(fit_routes(series(), {history}), problem.step());
  };
  EXPECT_EQ(route_of(at(8, 1000, 1, true), 101), "persistent_gpu measured");
  EXPECT_EQ(route_of(at(8, 1000, 1, true), 109), "persistent_gpu measured");
  EXPECT_EQ(route_of(at(8, 1000, 1, true), 111), "splitk_gpu measured");
  EXPECT_EQ(route_of(at(8, 1000), 101), "splitk_gpu measured");
  EXPECT_EQ(route_of(at(1, 1000, 1, true), 101), "splitk_gpu measured");  // One sequence is no draw.
}

TEST(Fit, ARaggedShapeIsJudgedWithThoseNearby) {
  const auto middle_with = [](bool ragged, int other_length) {
    const Times a_wins{{"a", 100}, {"b", 110}};
    const Problem middle = at(8, 4096, 1, ragged);
    const RoutingTable table = fit_routes(
        series(), {raced(at(4, other_length, 1, ragged), a_wins), raced(middle, {{"a", 103}, {"b", 100}})});
    return routed(table, middle.step());
  };
  EXPECT_EQ(middle_with(true, 4096), "a measured");
  EXPECT_EQ(middle_with(true, 16384), "a measured");
  EXPECT_EQ(middle_with(true, 4095), "b measured");
  EXPECT_EQ(middle_with(true, 16385), "b measured");
  EXPECT_EQ(middle_with(false, 4096), "b measured");
}

TEST(Fit, UniformRoutesGiveWayWhereOnlyRaggedShapesWereMeasured) {
  const RoutingTable table =
      fit_routes(series(), {raced(at(4, 8000), {{"even", 1}}), raced(at(1, 128000, 1, true), {{"plan", 1}})});
  EXPECT_EQ(routed(table, step(4, 16000)), "even nearest");
  EXPECT_EQ(routed(table, step(2, 100000)), "plan nearest");
  EXPECT_EQ(routed(table, step(500, 10)), "fallback");
}

TEST(Fit, NeverRoutesHeldOutShapesOrAWrongBuild) {
  History history = raced(at(1, 64), {{"a", 1}, {"b", 1.01}});
  history.wrong_builds["a"] = "elsewhere";
  EXPECT_EQ(routed(fit_routes(series(), {history, raced(at(2, 64), {{"c", 1}}, true)}), step(2, 64)),
            "b nearest");
}

std::vector<Outcome> outcomes_of(const std::vector<History>& histories) {
  std::vector<Outcome> outcomes;
  outcomes.reserve(histories.size());
  for (const History& history : histories)
    outcomes.push_back({.task = {history.problem, {0}}, .records = records_of(history)});
  return outcomes;
}

TEST(Quality, HoldsOutRefinesAndCountsRegret) {
  const std::vector grid{raced(at(2, 100), {{"a", 10}, {"b", 11}}),
                         raced(at(2, 10000), {{"a", 40}, {"b", 20}})};
  const std::vector<Outcome> measured = outcomes_of(grid);
  const RoutingTable table = fit_routes(series(), grid);

  std::set<int32_t> lengths;
  for (const Task& task : holdout_tasks(measured, 30, 1)) lengths.insert(task.problem.kv_len);
  ASSERT_EQ(lengths.size(), 30);
  EXPECT_GT(*lengths.begin(), 100);
  EXPECT_LT(*lengths.rbegin(), 10000);

  const std::vector<Task> borders = border_tasks(measured, table);
  ASSERT_EQ(borders.size(), 1);
  EXPECT_EQ(borders[0].problem, at(2, 1000));

  std::vector<Outcome> held_out;
  for (const auto& [kv_len, times] :
       {std::pair(150, Times{{"a", 16}, {"b", 10}}), {200, {{"a", 10}, {"b", 12}}}}) {
    ScriptedBench bench(times);
    Outcome& outcome =
        held_out.emplace_back(Outcome{.task = {at(2, kv_len), {0}}, .records = bench.records()});
    Race race = gpu_race();
    race.seeded = {{"a", {}}, {"b", {}}};
    race.run(bench, outcome.records);
  }
  const std::vector<Regret> results = regrets(held_out, measured, table);
  ASSERT_EQ(results.size(), 2);
  EXPECT_DOUBLE_EQ(results[0].worst, 1.6);
  EXPECT_DOUBLE_EQ(results[0].geomean, std::sqrt(1.6));
  EXPECT_DOUBLE_EQ(results[1].worst, 1.2);  // b everywhere
}

TEST(Quality, ANearbyWinnerIsRoutedOnlyAfterItsFinals) {
  const Problem middle = at(8, 4096, 1, true);
  const auto grid_with = [&](double a_us) {
    const Times a_wins{{"a", 100}, {"b", 150}};
    return std::vector{raced(at(4, 4096, 1, true), a_wins), raced(middle, {{"a", a_us}, {"b", 100}}),
                       raced(at(16, 4096, 1, true), a_wins)};
  };
  const auto route_after_finals = [&](double a_us) {
    std::vector<History> grid = grid_with(a_us);
    std::vector<CandidateRecord> records = records_of(grid[1]);
    Race race = gpu_race();
    race.seeded = {{"a", {}}};
    race.on_trial = [&](const Trial& trial) { grid[1].trials.push_back({"", trial}); };
    ScriptedBench bench({{"a", a_us}});
    race.run(bench, records);
    EXPECT_TRUE(challengers_of(outcomes_of(grid)).empty());
    return routed(fit_routes(series(), grid), middle.step());
  };

  using ByOutcome = std::map<size_t, std::vector<Candidate>>;
  EXPECT_EQ(challengers_of(outcomes_of(grid_with(115))), (ByOutcome{{1, {{"a", {}}}}}));
  EXPECT_EQ(routed(fit_routes(series(), grid_with(115)), middle.step()), "b measured");
  EXPECT_EQ(route_after_finals(115), "a measured");

  EXPECT_TRUE(challengers_of(outcomes_of(grid_with(125))).empty());
  EXPECT_EQ(route_after_finals(125), "b measured");
}

TEST(Quality, EvenSplitsAreMeasuredPastTheEdgeOfAWave) {
  const Times even_wins{{"splitk_gpu", 10}, {"persistent_gpu", 11}};
  const Times balanced_wins{{"splitk_gpu", 12}, {"persistent_gpu", 10}};
  std::vector<History> grid;
  for (const int batch : {8, 32, 64, 90, 128, 256}) {
    grid.push_back(raced(at(batch, 256), even_wins));
    grid.push_back(raced(at(batch, 4096), balanced_wins));
  }
  grid.push_back(raced(at(128, 256, 2), even_wins));  // The largest batch of its grid has nothing beyond it.

  std::vector<Problem> edges;
  for (const Task& task : wave_edge_tasks(outcomes_of(grid), fit_routes(series(), grid)))
    edges.push_back(task.problem);
  EXPECT_EQ(edges, (std::vector{at(34, 256), at(67, 256), at(133, 256)}));

  grid.push_back(raced(at(133, 256), balanced_wins));
  const RoutingTable table = fit_routes(series(), grid);
  EXPECT_EQ(routed(table, step(128, 256)), "splitk_gpu measured");
  EXPECT_EQ(routed(table, step(135, 300)), "persistent_gpu nearest");
  EXPECT_EQ(wave_edge_tasks(outcomes_of(grid), table).size(), 2);
}

}  // namespace
}  // namespace mla
