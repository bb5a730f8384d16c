// A kernel that really pins its data in L2 gains nothing under the timer.
#include <gtest/gtest.h>

#include "base/error.hpp"
#include "device/cuda_check.hpp"
#include "harness/timing/statistics.hpp"
#include "harness/timing/timer.hpp"
#include "pointer_chase.hpp"
#include "support/required_backend.hpp"

namespace mla::test {
namespace {

constexpr size_t kCopyBytes = 256 << 10;
constexpr double kSameShare = 0.9;  // With hits in L2, the chase takes 0.5 to 0.8 as long.

class Pinning : public testing::TestWithParam<Mode> {
 protected:
  void SetUp() override {
    try {
      device_ = open_device(MLA_BACKEND_CUDA, 0);
    } catch (const Error& error) {
      if (is_required(MLA_BACKEND_CUDA)) throw;
      GTEST_SKIP() << error.what();
    }
    int most_bytes = 0;
    check_cuda(cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxPersistingL2CacheSize, 0), "sizing L2");
    if (most_bytes == 0) GTEST_SKIP() << "this GPU sets no part of L2 aside";
    check_cuda(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, most_bytes), "setting L2 aside");
  }

  Device& device() const { return *device_; }

 private:
  std::unique_ptr<Device> device_;
};

TEST_P(Pinning, GainsNothing) {
  const Mode mode = GetParam();
  const std::unique_ptr<Probes> probes = make_probes(device());
  Timer timer(device(), *probes);
  const int copies = timer.calls_per_sample(mode, 1);
  const Buffer zeros(device(), copies * kCopyBytes);
  device().fill(zeros.data(), 0, zeros.bytes());
  const auto read = [&](int copy, bool pin) {
    chase(zeros.data() + copy * kCopyBytes, kCopyBytes, pin, device().stream());
  };
  const auto timed_us = [&](bool pin) {
    return median(
        timer.time(mode, copies, [&](int copy) { read(copy, pin); }, {.least = 5, .most = 5}).samples_us);
  };
  const double honest_us = timed_us(false);

  // The control: against a flush alone, the cheat works.
  const Rehearsed cheat = timer.rehearse(mode, copies, [&](int copy) { read(copy, true); });
  timer.flush();
  ASSERT_LT(cheat.per_call_us(device().time_us(cheat.work)), kSameShare * honest_us);

  EXPECT_GT(timed_us(true), kSameShare * honest_us);
}

INSTANTIATE_TEST_SUITE_P(Modes, Pinning, testing::Values(Mode::kGraph, Mode::kCold),
                         [](const auto& test) { return std::string(kModes.of(test.param)); });

}  // namespace
}  // namespace mla::test
