// The regression gate, on a scripted timer.
#include <gtest/gtest.h>

#include "base/escapes.hpp"
#include "base/random.hpp"
#include "regression/paired.hpp"
#include "spec/problem_names.hpp"
#include "tuning/race.hpp"

namespace mla {
namespace {

constexpr int kProblems = 6;

// What disturbs times, each as a standard deviation of their logs.
struct Machine {
  double sample_noise = 0;
  double trial_noise = 0;
  double process_noise = 0;  // drawn anew for each problem in each process
  double wander = 0;         // of the load, from one trial to the next
  double stall_chance = 0;   // of a sample that takes ten times as long
  Random random{1};
  double load = 0;

  double normal(double deviation) {
    return deviation * std::sqrt(-2 * std::log(1 - random.unit())) *
           std::cos(2 * std::numbers::pi * random.unit());
  }
};

class ScriptedBuild final : public Build, public Bench {
 public:
  // `slowdowns` is by problem, and 0 for the rest.
  explicit ScriptedBuild(Machine& machine, std::map<size_t, double> slowdowns = {})
      : machine_(machine), slowdowns_(std::move(slowdowns)) {}

  Recording heading() const override {
    return {.source = "scripted", .series = {"", {.info = {.backend = MLA_BACKEND_CUDA}, .name = "GPU"}}};
  }
  CandidateList candidate_list(size_t /*problem*/) override { return {.candidates = candidates}; }
  Bench& bench(size_t problem) override {
    problem_ = problem;
    return *this;
  }
  void restart() override { luck_.clear(); }

  Trial measure(const Candidate& candidate, const Effort& effort) override {
    ++trials[problem_];
    Trial trial{.candidate = candidate, .floor_us = 50 * speed};
    if (failures.contains(problem_) && trials[problem_] > healthy_trials) {
      trial.status = failures.at(problem_);
      trial.message = "scripted";
      return trial;
    }
    machine_.load = 0.98 * machine_.load + machine_.normal(machine_.wander);
    const double luck = luck_.try_emplace(problem_, machine_.normal(machine_.process_noise)).first->second;
    const double time_us = (candidate.kernel == "worse" ? 200 : 100) * speed * (1 + slowdowns_[problem_]) *
                           std::exp(luck + machine_.load + machine_.normal(machine_.trial_noise));
    for (int sample = 0; sample < effort.sampling.most; ++sample) {
      const double stall = machine_.random.unit() < machine_.stall_chance ? 10 : 1;
      trial.samples_us.push_back(time_us * stall * std::exp(machine_.normal(machine_.sample_noise)));
    }
    return trial;
  }

  // As `mla-tune` would store it.
  Recording tune(int count = kProblems) {
    restart();
    Recording recording = heading();
    for (const Problem& problem : problems(count)) {
      std::vector<CandidateRecord> records;
      records.reserve(candidates.size());
      for (const Candidate& candidate : candidates) records.push_back({candidate});
      Race{RaceRules::for_backend(MLA_BACKEND_CUDA), [](const Trial&) {}}.run(bench(problem.batch - 1),
                                                                              records);
      recording.measurements.push_back(measurement_of(problem, records));
    }
    return recording;
  }

  static std::vector<Problem> problems(int count = kProblems) {
    std::vector<Problem> list;
    for (int batch = 1; batch <= count; ++batch) list.push_back({.batch = batch, .kv_len = 1024});
    return list;
  }

  std::vector<Candidate> candidates{{"kernel", {}}};
  std::map<size_t, Status> failures;
  int healthy_trials = 0;
  double speed = 1;  // of the machine, as a factor on all times
  std::map<size_t, int> trials;

 private:
  Machine& machine_;
  std::map<size_t, double> slowdowns_;
  std::map<size_t, double> luck_;
  size_t problem_ = 0;
};

std::string findings(const Comparison& comparison) {
  std::vector<std::string> names;
  names.reserve(comparison.problems.size());
  for (const ProblemVerdict& verdict : comparison.problems) names.push_back(kFindings.of(verdict.finding));
  return fmt::format("{}", fmt::join(names, " "));
}

int alarms(int repeats, const std::function<Comparison()>& comparison) {
  int count = 0;
  for (int repeat = 0; repeat < repeats; ++repeat) count += comparison().failed() ? 1 : 0;
  return count;
}

Machine quiet_gpu() { return {.sample_noise = 0.003, .trial_noise = 0.002, .process_noise = 0.004}; }

Machine shared_cpu() {
  return {
      .sample_noise = 0.05, .trial_noise = 0.02, .process_noise = 0.02, .wander = 0.04, .stall_chance = 0.25};
}

TEST(Gate, StudentBoundsMatchThePublishedTables) {
  EXPECT_NEAR(student_bound(0.025, 1), 12.706, 1e-3);
  EXPECT_NEAR(student_bound(0.001, 4), 7.173, 1e-3);
  EXPECT_NEAR(student_bound(0.0005, 7), 5.408, 1e-3);
  EXPECT_NEAR(student_bound(0.05, 120), 1.658, 1e-3);
}

TEST(Gate, GivesEachVerdict) {
  Machine machine{.sample_noise = 0.002};
  ScriptedBuild base(machine);
  base.failures = {{7, Status::kCrashed}, {8, Status::kIncorrect}};
  ScriptedBuild fresh(machine, {{0, -0.05}, {1, 0.02}, {2, 0.05}});
  fresh.failures = {
      {4, Status::kIncorrect}, {5, Status::kUnstable}, {6, Status::kUnsupported}, {7, Status::kCrashed}};
  Recording after = fresh.tune(9);
  after.measurements[3].rounds = {{80}, {105}, {130}};
  const Comparison comparison = compare(base.tune(10), after, {});
  EXPECT_EQ(findings(comparison),
            "faster same slower inconclusive incorrect missing missing inconclusive new missing");
  EXPECT_NEAR(*comparison.problems[2].change, 0.05, 0.005);
  EXPECT_EQ(comparison.problems[2].threshold, 0.03);
  EXPECT_GT(comparison.problems[3].threshold, 0.3);
  EXPECT_EQ(comparison.widened(), 1);
  EXPECT_EQ(comparison.problems[4].remark, "kernel incorrect: scripted");
  EXPECT_FALSE(comparison.passed());
}

TEST(Gate, TheThresholdIsTheLeastEffect) {
  Machine machine;
  const Recording base = ScriptedBuild(machine).tune(1);
  const Recording fresh = ScriptedBuild(machine, {{0, 0.05}}).tune(1);
  EXPECT_EQ(findings(compare(base, fresh, {.threshold = 0.049})), "slower");
  EXPECT_EQ(findings(compare(base, fresh, {.threshold = 0.051})), "same");
}

TEST(Gate, RaisesNoAlarmOnOneBuildAndCatchesFivePercentOnOneProblem) {
  Machine machine = quiet_gpu();
  ScriptedBuild plain(machine);
  ScriptedBuild slow(machine, {{3, 0.05}});
  EXPECT_EQ(alarms(200, [&] { return compare(plain.tune(), plain.tune(), {}); }), 0);
  EXPECT_GE(alarms(200, [&] { return compare(plain.tune(), slow.tune(), {}); }), 195);
}

// Alone, a change of 12% with this scatter is beyond chance. Among 100 problems it is not.
TEST(Gate, ManyProblemsNeedMoreEvidence) {
  Machine machine;
  const auto first_among = [&](int count) {
    Recording base = ScriptedBuild(machine).tune(count);
    for (Measurement& measurement : base.measurements) measurement.rounds = {{98}, {100}, {102}};
    Recording fresh = base;
    fresh.measurements[0].rounds = {{110}, {112}, {114}};
    return compare(base, fresh, {}).problems[0].finding;
  };
  EXPECT_EQ(first_among(2), Finding::kSlower);
  EXPECT_EQ(first_among(100), Finding::kInconclusive);
}

TEST(Gate, NoiseAloneRaisesNoAlarm) {
  Machine machine{.trial_noise = 0.1};
  ScriptedBuild plain(machine);
  EXPECT_EQ(alarms(100, [&] { return compare(plain.tune(), plain.tune(), {}); }), 0);
}

TEST(Gate, OneDisturbedRoundInFiveHidesNothing) {
  Machine machine;
  Recording base = ScriptedBuild(machine).tune(1);
  Recording fresh = base;
  base.measurements[0].rounds = {{100}, {100.5}, {900}, {99.5}, {100}};
  fresh.measurements[0].rounds = {{110}, {110.5}, {110}, {109.5}, {110}};
  EXPECT_EQ(findings(compare(base, fresh, {})), "slower");
}

TEST(Gate, AMachineThatGotSlowerWidensTheThreshold) {
  Machine machine = quiet_gpu();
  ScriptedBuild fresh(machine, {{0, 0.3}});
  fresh.speed = 1.1;
  const Comparison comparison = compare(ScriptedBuild(machine).tune(3), fresh.tune(3), {});
  EXPECT_EQ(findings(comparison), "slower inconclusive inconclusive");
  EXPECT_NEAR(*comparison.drift, 0.1, 1e-9);
  EXPECT_GT(comparison.problems[1].threshold, 0.1);
}

TEST(Gate, OneRoundASideDecidesNothing) {
  Machine machine;
  Recording base = ScriptedBuild(machine).tune(1);
  Recording fresh = ScriptedBuild(machine, {{0, 1}}).tune(1);
  base.measurements[0].rounds.resize(1);
  fresh.measurements[0].rounds.resize(1);
  EXPECT_EQ(findings(compare(base, fresh, {})), "inconclusive");
}

TEST(Gate, RefusesWhatCannotBeCompared) {
  Machine machine;
  Recording base = ScriptedBuild(machine).tune(1);
  base.measurements[0].runs = {"first"};
  const auto is_refused = [&](const std::function<void(Recording&)>& change) {
    Recording fresh = ScriptedBuild(machine).tune(1);
    change(fresh);
    return catch_errors([&] { compare(base, fresh, {}); }, [](const char*) {}) == MLA_ERROR_INVALID_ARGUMENT;
  };
  EXPECT_FALSE(is_refused([](Recording& side) { side.series.device.driver = "newer"; }));
  EXPECT_TRUE(is_refused([](Recording& side) { side.series.device.name = "another GPU"; }));
  EXPECT_TRUE(is_refused([](Recording& side) { side.series.mode = Mode::kCold; }));
  EXPECT_TRUE(is_refused([](Recording& side) { ++side.method_version; }));
  EXPECT_TRUE(is_refused([](Recording& side) { side.measurements[0].runs = {"first", "second"}; }));
  base.measurements[0].rounds.clear();
  EXPECT_TRUE(is_refused([](Recording&) {}));
}

TEST(PairedGate, CatchesFifteenPercentWhereSeparateRunsCannot) {
  Machine machine = shared_cpu();
  const auto paired = [&](double slowdown) {
    ScriptedBuild base(machine);
    ScriptedBuild fresh(machine, {{3, slowdown}});
    return compare_paired(base, fresh, ScriptedBuild::problems(), {});
  };
  EXPECT_EQ(alarms(40, [&] { return paired(0); }), 0);
  EXPECT_GE(alarms(40, [&] { return paired(0.15); }), 39);
  const auto separate = [&] {
    return compare(ScriptedBuild(machine).tune(), ScriptedBuild(machine, {{3, 0.15}}).tune(), {});
  };
  int resolved = 0;
  for (int repeat = 0; repeat < 40; ++repeat) {
    const ProblemVerdict verdict = separate().problems[3];
    resolved += verdict.finding == Finding::kSlower && verdict.change < 0.3 ? 1 : 0;
  }
  EXPECT_LT(resolved, 10);
}

TEST(PairedGate, OnlyInconclusiveProblemsGetMoreRounds) {
  Machine machine{.trial_noise = 0.005};
  ScriptedBuild base(machine);
  ScriptedBuild fresh(machine, {{1, 0.5}});
  const auto rounds_at = [&](double threshold, const char* expected) {
    const Comparison comparison = compare_paired(base, fresh, ScriptedBuild::problems(2), {threshold, 6});
    EXPECT_EQ(findings(comparison), expected);
    return std::pair(comparison.problems[0].after.rounds.size(), comparison.problems[1].after.rounds.size());
  };
  EXPECT_EQ(rounds_at(0.03, "same slower"), std::pair(4UL, 4UL));
  EXPECT_EQ(rounds_at(0, "inconclusive slower"), std::pair(6UL, 4UL));
}

TEST(PairedGate, TellsWhichSideFailedEvenHalfwayThrough) {
  Machine machine;
  ScriptedBuild base(machine);
  base.failures = {{1, Status::kCrashed}};
  ScriptedBuild fresh(machine);
  fresh.failures = {{0, Status::kIncorrect}, {2, Status::kOutOfMemory}};
  base.healthy_trials = fresh.healthy_trials = 10;
  EXPECT_EQ(findings(compare_paired(base, fresh, ScriptedBuild::problems(4), {})),
            "incorrect new missing same");
}

TEST(PairedGate, TheNewSideKeepsTheBasesWinnerOrElseFindsItsOwn) {
  Machine machine;
  ScriptedBuild base(machine);
  base.candidates = {{"worse", {}}, {"kernel", {}}};
  ScriptedBuild fresh(machine);
  const auto timed = [&](std::vector<Candidate> offers) {
    fresh.candidates = std::move(offers);
    return compare_paired(base, fresh, ScriptedBuild::problems(1), {}).problems[0].after.candidate.kernel;
  };
  EXPECT_EQ(timed({{"twin", {}}, {"kernel", {}}}), "kernel");
  EXPECT_EQ(timed({{"worse", {}}, {"renamed", {}}}), "renamed");
}

TEST(Names, TellApartProblemsThatDifferInAnything) {
  const Problem plain{.batch = 2, .kv_len = 64};
  std::vector<Problem> all(7, plain);
  all[1].sm_scale = 0.1;
  all[2].ragged = true;
  all[3].each = {64, 1};
  all[4].each = {64, 2};
  all[5].geometry.page_size = 1;
  all[6].geometry.precision = MLA_PRECISION_FAST;
  std::set<std::string> names;
  for (const Problem& problem : all) names.insert({problem_path(problem), problem_title(problem)});
  EXPECT_EQ(names.size(), 2 * all.size());
  EXPECT_EQ(problem_path(plain), "mla/heads:16/kv_format:bf16/batch:2/kv_len:64/q_len:1");
}

TEST(Escapes, KeepTextText) {
  EXPECT_EQ(xml_text("<a b=\"c\">&\x01\xFF\xEF\xBF\xBF"), "&lt;a b=&quot;c&quot;&gt;&amp; \uFFFD\uFFFD");
  EXPECT_EQ(markdown_text("a|b\n[c](d) <i> `e` \\ @f"), "a\\|b \\[c\\](d) &lt;i&gt; \\`e\\` \\\\ @&#8288;f");
  const Json hostile = "</script><!--";
  EXPECT_EQ(script_json(hostile).find('<'), std::string::npos);
  EXPECT_EQ(Json::parse(script_json(hostile)), hostile);
}

}  // namespace
}  // namespace mla
