// The race and the fit, on scripted times.
#include <gtest/gtest.h>

#include "base/random.hpp"
#include "dispatch/table_file.hpp"
#include "kernels/common/batch_classes.hpp"
#include "tuning/fit.hpp"
#include "tuning/quality.hpp"
#include "tuning/race.hpp"
#include "tuning/regret.hpp"
#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

using Times = std::map<std::string, double>;

const Series& series() {
  // Every build has a CPU's kernels, and so a default there.
  static const Series cpu{
      "test", {.info = {.backend = MLA_BACKEND_CPU, .units = 8}, .name = "CPU"}, Mode::kGraph};
  return cpu;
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

// The name "default" stands for what libmla would run without a table.
History raced(const Problem& problem, Times times, Purpose purpose = Purpose::kShape,
              Depth depth = Depth::kFull) {
  ScriptedBench bench(std::move(times));
  std::vector<CandidateRecord> records = bench.records();
  History history{problem, purpose, {}};
  Race race = gpu_race();
  race.depth = depth;
  for (const CandidateRecord& record : records) race.seeded.insert(record.candidate);
  race.on_trial = [&](Trial trial) {
    if (trial.candidate.kernel == "default") trial.candidate = Defaults(series().device).of(problem).value();
    history.trials.push_back({"", trial});
  };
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

TEST(Fit, TheDefaultKeepsARouteUnlessItIsBeatenBeyondNoise) {
  const auto route_with = [](double a_us) {
    return routed(fit_routes(series(), {raced(at(2, 64), {{"a", a_us}, {"default", 100}})}), step(2, 64));
  };
  EXPECT_EQ(route_with(98), "persistent_cpu measured");
  EXPECT_EQ(route_with(96), "a measured");
}

TEST(Fit, AShapeWeighsAsMuchAsItsDrawsTogether) {
  const auto route_with = [](double a_us_on_one_draw) {
    const Problem shape = at(8, 4096);
    std::vector histories{raced(shape, {{"a", 100}, {"b", 120}})};
    for (const Problem& draw : draws_around(shape)) {
      const double a_us = histories.size() == 2 ? a_us_on_one_draw : 100;
      histories.push_back(raced(draw, {{"a", a_us}, {"b", 100}}, Purpose::kDraw, Depth::kScreen));
    }
    return routed(fit_routes(series(), histories), shape.step());
  };
  // One draw in four outweighs 1.2 at 1.2^4, and "a" wins a tie of 3% by its name.
  EXPECT_EQ(route_with(250), "a measured");
  EXPECT_EQ(route_with(280), "b measured");
}

TEST(Fit, AnOutsideKernelsRouteNamesTheBestBuiltInOne) {
  const Problem shape = at(2, 64);
  const auto table = std::make_shared<const RoutingTable>(parse_table(
      table_text(fit_routes(series(), {raced(shape, {{"a", 1}, {"b", 2}, {"default", 3}})})), "it"));
  EXPECT_EQ(routed(*table, shape.step()), "a measured");
  const Router router(series().device, shape.geometry, {.table = table});
  EXPECT_EQ(router.first_choice(shape.step()).route->candidate.kernel, "a");
  const Choice choice = router.choose(shape.step());
  EXPECT_EQ(choice.kernel->name(), "persistent_cpu");
  EXPECT_EQ(choice.match, Match::kMeasured);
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

// The times of "a" on each load of the band from 2 to 8, where the default takes 100.
std::vector<History> band_with(const std::array<double, kLoadKinds>& a_us) {
  std::vector<History> histories;
  for (const Problem& load : any_length_loads({.batch = 4, .kv_len = 65536, .kv_capacity = 65536}, false)) {
    const Depth depth = histories.size() + 1 == kLoadKinds ? Depth::kConfirm : Depth::kScreen;
    histories.push_back(
        raced(load, {{"a", a_us.at(histories.size())}, {"default", 100}}, Purpose::kDraw, depth));
  }
  return histories;
}

std::string any_length_kernel(const std::vector<History>& histories, int batch = 4, int q_len = 1,
                              int hint = 0) {
  const RoutingTable table = fit_routes(series(), histories);
  const Route* route = table.find(default_geometry(), step(batch, hint, q_len)).route;
  return route == nullptr ? "" : route->candidate.kernel;
}

TEST(Fit, AnyLengthDropsWhatFallsBehindTheDefaultOnOneLoad) {
  EXPECT_EQ(any_length_kernel(band_with({104, 50, 50, 50, 50, 50})), "a");
  EXPECT_EQ(any_length_kernel(band_with({106, 50, 50, 50, 50, 50})), "persistent_cpu");
  EXPECT_EQ(any_length_kernel(band_with({99, 99, 99, 99, 99, 99})), "persistent_cpu");
}

TEST(Fit, AnyLengthRisksNoMoreThanItGains) {
  EXPECT_EQ(any_length_kernel(band_with({103.5, 95, 95, 95, 95, 95})), "a");  // It gains 3.8%.
  EXPECT_EQ(any_length_kernel(band_with({104.5, 95, 95, 95, 95, 95})), "persistent_cpu");
}

TEST(Fit, AnyLengthServesOnlyAFinishedBandAtItsOwnQLen) {
  std::vector<History> band = band_with({50, 50, 50, 50, 50, 50});
  for (const int batch : {2, 8}) EXPECT_EQ(any_length_kernel(band, batch), "a");
  for (const int batch : {1, 9}) EXPECT_EQ(any_length_kernel(band, batch), "");
  EXPECT_EQ(any_length_kernel(band, 4, 2), "");
  EXPECT_EQ(any_length_kernel(band, 4, 1, 5000), "a");  // A hint loses nothing.
  band.pop_back();
  EXPECT_EQ(any_length_kernel(band), "");
}

TEST(Fit, ATracesLoadsWeighMost) {
  std::vector<History> band = band_with({90, 90, 90, 90, 90, 90});
  const Problem recorded{.batch = 2, .kv_len = 900, .each = {900, 7}, .kv_capacity = 65536};
  band.push_back(raced(recorded, {{"a", 104}, {"default", 100}}, Purpose::kTrace, Depth::kScreen));
  EXPECT_EQ(any_length_kernel(band), "persistent_cpu");
  band.back().purpose = Purpose::kDraw;
  EXPECT_EQ(any_length_kernel(band), "a");
}

TEST(Loads, OneDefaultServesAWholeBand) {
  for (int batch = 1; batch <= 4096; ++batch)
    ASSERT_EQ(batch_class(batch), batch_class(band_of(batch).least));
}

TEST(Loads, StayWithinTheirRoutesAndCoverEveryKind) {
  Random random(5);
  for (int round = 0; round < 200; ++round) {
    const int q_len = 1 + random.below(4);
    const Problem shape = at(random.log_uniform(1, 512), random.log_uniform(8, 1e5), q_len, round % 2 == 0);
    for (const Problem& draw : draws_around(shape)) {
      ASSERT_LE(std::max(1.0 * draw.batch / shape.batch, 1.0 * draw.kv_len / shape.kv_len), kReach);
      ASSERT_GE(std::ranges::min(draw.kv_lens()), q_len);
    }
    Problem request = shape;
    request.kv_capacity = request.kv_len;
    for (const Problem& load : any_length_loads(request, false)) {
      ASSERT_EQ(band_of(load.batch), band_of(shape.batch));
      ASSERT_LE(load.kv_len, load.step().kv_capacity);
      ASSERT_EQ(load.step().max_kv_len, MLA_ANY_LENGTH);
    }
  }
  const std::vector<Problem> loads =
      any_length_loads({.batch = 32, .kv_len = 131072, .kv_capacity = 131072}, false);
  const auto of_kind = [&](LoadKind kind) { return loads.at(static_cast<size_t>(kind)); };
  EXPECT_GT(2 * of_kind(LoadKind::kSkewed).kv_len, of_kind(LoadKind::kSkewed).total_kv_len());
  EXPECT_LE(of_kind(LoadKind::kShort).kv_len, 1024);
  EXPECT_GE(std::ranges::min(of_kind(LoadKind::kLong).each), 16384);
  EXPECT_EQ(of_kind(LoadKind::kPadded).each.back(), 0);
}

TEST(Fit, RaggedBatchesAreFoundByTheirMeanLength) {
  const RoutingTable table = fit_routes(series(), {raced(at(8, 1000), {{"even", 1}, {"plan", 2}}),
                                                   raced(at(8, 1000, 1, true), {{"even", 2}, {"plan", 1}})});
  EXPECT_EQ(routed(table, step(8, 1000, 1, 7900)), "even measured");
  EXPECT_EQ(routed(table, step(8, 1000, 1, 3000)), "plan measured");
}

TEST(Fit, AUniformRouteServesNoRaggedBatch) {
  const RoutingTable table = fit_routes(series(), {raced(at(8, 1000), {{"even", 1}})});
  EXPECT_EQ(routed(table, step(8, 1000, 1, 6000)), "even measured");
  EXPECT_EQ(routed(table, step(8, 1000, 1, 5999)), "fallback");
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
  EXPECT_EQ(
      routed(fit_routes(series(), {history, raced(at(2, 64), {{"c", 1}}, Purpose::kHoldout)}), step(2, 64)),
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

  std::vector<HeldOut> held_out;
  for (int index = 1; index <= 20; ++index) {
    const Times times{{"a", index == 1 ? 16 : index == 2 ? 13 : 10}, {"b", 10}};
    HeldOut& load =
        held_out.emplace_back(HeldOut{outcomes_of({raced(at(2, 100 + index), times)}).front(), {}});
    load.fallback = {"b", {}};
    load.routed.candidate = routed_candidate(load, table).value();
    load.hinted = records_of(raced(load.task.problem, {{"b", 10}}));
  }
  const Regret regret = regrets(held_out, measured).at(0);
  EXPECT_DOUBLE_EQ(regret.worst, 1.6);
  EXPECT_DOUBLE_EQ(regret.percentile_95, 1.3);
  EXPECT_DOUBLE_EQ(regret.geomean, std::pow(1.6 * 1.3, 1.0 / 20));
  EXPECT_DOUBLE_EQ(regret.most_behind_default, 1.6);
  EXPECT_EQ(regrets(held_out, measured).at(1).policy, "no table");
}

}  // namespace
}  // namespace mla
