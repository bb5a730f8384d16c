#include "harness/timing/timer.hpp"

#include <algorithm>

#include "harness/timing/statistics.hpp"

namespace mla {
namespace {

constexpr int64_t kCacheMultiple = 5;
constexpr int64_t kMostCopies = 256;
constexpr int kGraphDelayUs = 100;
constexpr int kLaunchDelayUs = 400;  // A call may be many launches.

}  // namespace

int copies_needed(int64_t cache_bytes, const mla_device_info& device, Mode mode) {
  if (mode == Mode::kCold) return 1;
  return static_cast<int>(std::min(
      ceil_div(kCacheMultiple * device.cache_bytes, std::max<int64_t>(cache_bytes, 1)), kMostCopies));
}

Timer::Timer(Device& device, Probes& probes)
    : device_(device),
      probes_(probes),
      flush_buffer_(device, (device.info().backend == MLA_BACKEND_CPU ? 2 : 4) * device.info().cache_bytes) {
  device.fill(flush_buffer_.data(), 1, flush_buffer_.bytes());  // Untouched pages would all be one page.
}

// By reading: after a flush by writing, the timed call would pay for writing those lines back.
void Timer::flush() { probes_.read({{{flush_buffer_.data(), flush_buffer_.bytes()}}}, 0); }

void Timer::settle() {
  device_.synchronize();
  device_.unpin_cache();
}

int Timer::calls_per_sample(Mode mode, int copies) const {
  return replays(mode) ? std::max(copies, kLeastGraphCalls) : 1;
}

double Timer::spacers_us(int count) {
  constexpr int kSamples = 7;
  if (!spacers_us_.contains(count)) {
    const Work replay = device_.capture([&] {
      for (int i = 0; i < count; ++i) probes_.space();
    });
    replay();
    std::vector<double> samples(kSamples);
    for (double& sample : samples) sample = time_after_flush(Mode::kGraph, replay);
    spacers_us_[count] = median(samples);
  }
  return spacers_us_.at(count);
}

// In a model other kernels stand between the calls. Without one, each call would overlap the one before.
Rehearsed Timer::rehearse(Mode mode, int calls, const Call& call) {
  const bool in_graph = replays(mode);
  const double spacing_us = in_graph ? spacers_us(calls) : 0;
  const Work work = [=, this] {
    for (int i = 0; i < calls; ++i) {
      if (in_graph) probes_.space();
      call(i);
    }
  };
  Rehearsed ready{in_graph ? device_.capture(work) : work, calls, spacing_us};
  if (on_gpu()) ready.work();  // The first use of a graph or a kernel has costs of its own.
  device_.synchronize();
  return ready;
}

double Timer::time_held(Mode mode, const Work& work) {
  probes_.delay(replays(mode) ? kGraphDelayUs : kLaunchDelayUs);
  return device_.time_us(work);
}

double Timer::time_after_flush(Mode mode, const Work& work) {
  settle();
  flush();
  return time_held(mode, work);
}

double Timer::time_until_idle(const Work& work) {
  settle();
  flush();
  device_.synchronize();
  return device_.time_us([&] {
    work();
    device_.synchronize();
  });
}

Timing Timer::time(Mode mode, int copies, const Call& call, const Sampling& sampling) {
  Timing timing{{}, calls_per_sample(mode, copies)};
  int next_copy = 0;
  const Rehearsed ready = rehearse(mode, timing.calls_per_sample, [&](int) { call(next_copy++ % copies); });

  for (double spent_us = 0; std::ssize(timing.samples_us) < sampling.most;) {
    // Single calls on the CPU walk through the copies, which needs no flush but the first.
    const bool flushes = on_gpu() || mode == Mode::kCold || timing.samples_us.empty();
    const double elapsed_us = flushes ? time_after_flush(mode, ready.work) : time_held(mode, ready.work);
    timing.samples_us.push_back(ready.per_call_us(elapsed_us));
    spent_us += elapsed_us;
    if (std::ranges::min(timing.samples_us) > sampling.give_up_us) break;
    if (std::ssize(timing.samples_us) >= sampling.least && spent_us >= sampling.budget_us) break;
  }
  return timing;
}

double Timer::time_once_per_step(const Work& work) {
  probes_.delay(kGraphDelayUs);
  return device_.time_us(work);
}

}  // namespace mla
