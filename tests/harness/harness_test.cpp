#include "harness/bench.hpp"
#include "harness/inputs/synthetic.hpp"
#include "harness/verify/reference.hpp"
#include "support/conformance.hpp"

namespace mla::test {
namespace {

TEST(Judge, HoldsEveryRowToTheGate) {
  const mla_geometry geometry = geometry_of(MLA_KV_BF16, 64, 2);
  Expected expected{std::vector<double>(1024, 0.001), {5, -INFINITY}};
  std::fill(expected.out.begin() + 512, expected.out.end(), 0);
  const auto passes = [&](const std::function<void(Observed&)>& spoil) {
    Observed observed = rounded(expected);
    spoil(observed);
    return judge(geometry, observed, expected, kExactGate).passed();
  };
  EXPECT_TRUE(passes([](Observed& o) { o.lse[0] = 5.005F; }));
  EXPECT_FALSE(passes([](Observed& o) { o.lse[0] = 5.006F; }));
  EXPECT_FALSE(passes([](Observed& o) { o.lse[1] = -1e30F; }));
  EXPECT_FALSE(passes([](Observed& o) { o.out[0] = 0; }));
  EXPECT_FALSE(passes([](Observed& o) { o.out[0] = 0x7FFF; }));
  EXPECT_FALSE(passes([](Observed& o) { o.out[600] = Bf16::encode(1e-5F); }));
  EXPECT_FALSE(passes([](Observed& o) { o.out.pop_back(); }));
  EXPECT_FALSE(passes([](Observed& o) { o.not_finite = 1; }));
  EXPECT_FALSE(passes([](Observed& o) { o.guards_intact = false; }));
}

TEST(Inputs, LosingOneTokenAtAnEdgeFailsTheGate) {
  for (const double scale : {1.0 / 24, 0.135234}) {
    const Problem problem{.sm_scale = scale, .kv_len = 4096};
    for (const int lost : {0, 2047, 2048, 4095})
      EXPECT_GT(error_of_losing(problem, lost, 0), 3 * kExactGate.rel_error) << lost;
  }
}

TEST(Inputs, RaggedLengthsKeepToTheirRangeAndTheSampleToItsPromise) {
  const Problem problem{.batch = 200, .kv_len = 16384, .ragged = true};
  const std::vector<int32_t> lengths = problem.kv_lens();
  EXPECT_EQ(std::ranges::max(lengths), 16384);
  EXPECT_GE(std::ranges::min(lengths), 1024);
  EXPECT_LT(std::ranges::min(lengths), 1300);
  const std::vector<int32_t> sampled = sample_sequences(problem, 1);
  EXPECT_EQ(sampled.front(), 0);
  EXPECT_EQ(sampled.back(), 199);
  EXPECT_TRUE(std::ranges::any_of(sampled, [&](int32_t index) { return lengths[index] == 16384; }));
}

TEST(Samples, ThatCannotBeTrueAreUnstable) {
  const auto status = [](std::vector<double> samples, double wall_us) {
    Trial trial{.floor_us = 100};
    accept_samples(trial, {std::move(samples), 8}, wall_us, [] { return 100.0; });
    EXPECT_EQ(trial.median_us().has_value(), trial.status == Status::kOk);
    return trial.status;
  };
  EXPECT_EQ(status({81, NAN, 82}, 5000), Status::kOk);
  EXPECT_EQ(status({NAN, -1, 0}, 5000), Status::kUnstable);
  EXPECT_EQ(status({79}, 5000), Status::kUnstable);
  EXPECT_EQ(status({1000}, 5000), Status::kUnstable);
  EXPECT_EQ(status({100}, 60e6), Status::kUnstable);
}

TEST(Samples, ThatBeatTheFloorAreHeldAgainstANewOne) {
  const auto judged = [](double time_us) {
    Trial trial{.floor_us = 100};
    accept_samples(trial, {{time_us}, 8}, 5000, [] { return 50.0; });
    return std::pair(trial.status, trial.floor_us.value());
  };
  EXPECT_EQ(judged(81), std::pair(Status::kOk, 100.0));
  EXPECT_EQ(judged(41), std::pair(Status::kOk, 50.0));
  EXPECT_EQ(judged(39), std::pair(Status::kUnstable, 50.0));
}

TEST(Timing, CopiesOutgrowTheCache) {
  const mla_device_info device{.cache_bytes = 50 << 20};
  EXPECT_EQ(copies_needed(1000, device, Mode::kGraph), 256);
  EXPECT_EQ(copies_needed(100 << 20, device, Mode::kGraph), 3);
  EXPECT_EQ(copies_needed(250 << 20, device, Mode::kGraph), 1);
  EXPECT_EQ(copies_needed(1000, device, Mode::kCold), 1);
}

// A GPU on which a launch takes its time on the device and, unless it is in a graph, more on the host.
class ScriptedGpu final : public Device, public Probes {
 public:
  ScriptedGpu() : Device({.info = {.backend = MLA_BACKEND_CUDA}}) {}

  void launch(double device_us, double host_us) { now_us_ += device_us + (capturing_ ? 0 : host_us); }
  std::string log;
  int spacers = 0;

  Work capture(const Work& work) override {
    capturing_ = true;
    const double replay_us = elapsed(work);
    capturing_ = false;
    return [=, this] { now_us_ += replay_us; };
  }
  double time_us(const Work& work) override {
    log += "time ";
    return elapsed(work);
  }
  void unpin_cache() override { log += "unpin "; }
  void gather(const Gathered& /*rows*/, const Spans& spans, int way) override { read(spans, way); }
  void read(const Spans& /*spans*/, int /*way*/) override { log += "flush "; }
  void delay(int microseconds) override {
    log += microseconds > 0 ? "delay " : "";
    spacers += microseconds > 0 ? 0 : 1;
    now_us_ += 2;
  }

  void* allocate(size_t /*bytes*/) override { return nullptr; }
  void release(void* /*memory*/) noexcept override {}
  size_t available_bytes() const override { return 0; }
  void copy(void* /*destination*/, const void* /*source*/, size_t /*bytes*/) override {}
  void fill(void* /*destination*/, uint8_t /*value*/, size_t /*bytes*/) override {}
  void fill(const Fill& /*job*/) override {}
  void* stream() const override { return nullptr; }
  void synchronize() override {}
  int read_ways() const override { return 1; }

 private:
  double elapsed(const Work& work) {
    const double start_us = now_us_;
    work();
    return now_us_ - start_us;
  }

  double now_us_ = 0;
  bool capturing_ = false;
};

TEST(Timing, GraphModeLeavesOutHostTimeAndCyclesOverCopies) {
  ScriptedGpu gpu;
  Timer timer(gpu, gpu);
  std::vector<int> copies;
  const auto heavy_on_host = [&](int copy) {
    copies.push_back(copy);
    gpu.launch(10, 50);
  };
  EXPECT_EQ(timer.time(Mode::kGraph, 3, heavy_on_host, {.least = 2, .most = 2}).samples_us,
            (std::vector{10.0, 10.0}));
  EXPECT_EQ(copies, (std::vector{0, 1, 2, 0, 1, 2, 0, 1}));
  EXPECT_EQ(timer.time(Mode::kGraph, 3, [&](int) { gpu.launch(15, 2); }, {}).samples_us, std::vector{15.0});
}

TEST(Timing, AKernelStandsBeforeEachCallOfAGraphAndItsTimeIsTakenOut) {
  ScriptedGpu gpu;
  int spacers_before = 0;
  // It gains from the call before it, as a programmatic launch does.
  const auto overlapping = [&](int) {
    gpu.launch(std::exchange(spacers_before, gpu.spacers) == gpu.spacers ? 8 : 10, 0);
  };
  EXPECT_EQ(Timer(gpu, gpu).time(Mode::kGraph, 3, overlapping, {}).samples_us, std::vector{10.0});
}

TEST(Timing, LinesThatAKernelPinnedAreReleasedBeforeEachOfItsSamples) {
  for (const Mode mode : {Mode::kGraph, Mode::kCold}) {
    ScriptedGpu gpu;
    Timer timer(gpu, gpu);
    timer.rehearse(mode, kLeastGraphCalls, [](int) {});
    gpu.log.clear();
    timer.time(mode, 1, [&](int) { gpu.launch(10, 0); }, {.least = 2, .most = 2});
    EXPECT_EQ(gpu.log, "unpin flush delay time unpin flush delay time ");
  }
}

TEST(Timing, LinesThatAnEntryPinnedAreReleasedBeforeEachOfItsSamples) {
  ScriptedGpu gpu;
  Timer timer(gpu, gpu);
  const Rehearsed ready = timer.rehearse(Mode::kGraph, 1, [&](int) { gpu.launch(10, 50); });
  gpu.log.clear();
  EXPECT_EQ(ready.per_call_us(timer.time_after_flush(Mode::kGraph, ready.work)), 10);
  EXPECT_EQ(timer.time_until_idle([&] { gpu.launch(10, 50); }), 60);
  EXPECT_EQ(gpu.log, "unpin flush delay time unpin flush time ");
}

TEST(Timing, AClearLoserGetsOneSample) {
  ScriptedGpu gpu;
  const Sampling sampling{.least = 3, .most = 5, .give_up_us = 9};
  EXPECT_EQ(Timer(gpu, gpu)
                .time(
                    Mode::kCold, 1, [&](int) { gpu.launch(10, 0); }, sampling)
                .samples_us.size(),
            1);
}

TEST(TrialKey, DependsOnAllThatChangesATime) {
  const DeviceDescription device{.info = {.units = 132}, .name = "H100", .driver = "580"};
  const Candidate candidate{"splitk", {{"splits", 4}}};
  const Problem problem;
  const std::set keys{
      trial_key(problem, candidate, "a", device, Mode::kGraph),
      trial_key({.geometry = geometry_of(MLA_KV_BF16, 1)}, candidate, "a", device, Mode::kGraph),
      trial_key({.ragged = true}, candidate, "a", device, Mode::kGraph),
      trial_key(problem, {"splitk", {{"splits", 5}}}, "a", device, Mode::kGraph),
      trial_key(problem, candidate, "b", device, Mode::kGraph),
      trial_key(problem, candidate, "a", {device.info, "H200", "580"}, Mode::kGraph),
      trial_key(problem, candidate, "a", {device.info, "H100", "590"}, Mode::kGraph),
      trial_key(problem, candidate, "a", device, Mode::kCold)};
  EXPECT_EQ(keys.size(), 8);
}

using Generated = OnEveryBackend;

TEST_P(Generated, InputsAgreeWithTheJudgesOwn) {
  for (const mla_kv_format format : formats()) {
    Problem problem{.geometry = geometry_of(format, 48, 5),
                    .sm_scale = 0.135234,
                    .batch = 3,
                    .kv_len = 500,
                    .q_len = 3,
                    .ragged = true};
    problem.geometry.window = format == MLA_KV_FP8 ? 100 : 0;
    expect_generated_inputs_to_agree(problem);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Generated, every_backend(), backend_name);

}  // namespace
}  // namespace mla::test
