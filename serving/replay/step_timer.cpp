#include "serving/replay/step_timer.hpp"

#include <algorithm>

#include "harness/worker/channel.hpp"

namespace mla::serving {

StepTimer::StepTimer(Device& device, Probes& probes) : device_(device), probes_(probes) {
  if (device.info().backend != MLA_BACKEND_CPU) flusher_.emplace(device, probes);
}

void StepTimer::reserve(Buffer& buffer, size_t bytes) {
  if (bytes <= buffer.bytes() && buffer.data() != nullptr) return;
  buffer = {};
  buffer = Buffer(device_, 2 * bytes);
  device_.fill(buffer.data(), 0xFF, buffer.bytes());  // A step must not pay for the first touch.
}

const int32_t* StepTimer::upload(Buffer& buffer, const std::vector<int32_t>& values) {
  reserve(buffer, values.size() * sizeof(int32_t));
  device_.copy(buffer.data(), values.data(), values.size() * sizeof(int32_t));
  return buffer.data<int32_t>();
}

void StepTimer::load(const Batch& batch) {
  std::vector<int32_t> lengths;
  size_t width = 0;
  for (const Running& sequence : batch.sequences) {
    lengths.push_back(sequence.kv_len);
    width = std::max(width, sequence.pages.size());
  }
  sequences_.kv_lens = upload(lengths_, lengths);
  if (!batch.regrouped) return;
  std::vector<int32_t> table(lengths.size() * width, -1);
  for (size_t row = 0; row < lengths.size(); ++row)
    std::ranges::copy(batch.sequences[row].pages, &table[row * width]);
  sequences_.page_ids = upload(block_table_, table);
  sequences_.table_width = static_cast<int64_t>(width);
}

// Where the host outlasted the delay, the device waited for it within the timed part, so that sample is void.
double StepTimer::time_queued(const Work& work, bool flush, int& delay_us) {
  constexpr int kTries = 4;
  constexpr double kMarginUs = 10;  // for recording the closing event
  constexpr double kLongestDelayUs = 2000;
  if (!flusher_) return device_.time_us(work);
  for (int tried = 1;; ++tried) {
    if (flush) flusher_->flush();
    const Clock::time_point start = Clock::now();
    probes_.delay(delay_us);
    double host_us = 0;
    const double device_us = device_.time_us([&] {
      work();
      host_us = 1e6 * seconds_since(start) + kMarginUs;
    });
    const bool in_time = host_us <= delay_us;
    delay_us = static_cast<int>(std::min(1.5 * host_us, kLongestDelayUs));
    if (in_time || tried == kTries) return device_us;
  }
}

// Each launch takes a few spans. A hint that needs more launches than this costs more than it can save.
void StepTimer::prefetch(const std::vector<Span>& spans) {
  constexpr size_t kMostLaunches = 2;
  constexpr size_t kEach = std::tuple_size_v<Spans>;
  for (size_t first = 0; first < std::min(spans.size(), kMostLaunches * kEach); first += kEach) {
    Spans some{};
    std::copy_n(&spans[first], std::min(kEach, spans.size() - first), some.begin());
    probes_.read(some, 0);
  }
}

StepTime StepTimer::time(const Launch& launch, const LayerData& cache, int calls,
                         std::span<const int32_t> hot_pages) {
  constexpr int64_t kPlanPeriod = 16;  // A plan is a small part of a step, and dearer to time than to run.
  reserve(state_, launch.workspace.state_bytes);
  reserve(scratch_, launch.workspace.scratch_bytes);
  const mla_workspace workspace{state_.data(), state_.bytes(), scratch_.data(), scratch_.bytes()};
  const mla_sequences sequences = is_sparse(cache.geometry()) ? mla_sequences{} : sequences_;
  const Work layers = [&] {
    for (int copy = calls - 1; copy >= 0; --copy) {
      prefetch(cache.spans_of(hot_pages, copy));
      launch.run(sequences, cache.tensors(copy), workspace);
    }
  };
  const Work plan = [&] { launch.plan(sequences, workspace); };
  Habits& habits = habits_[launch.kernel];
  if (habits.plans++ % kPlanPeriod == 0) {
    habits.plan_us = time_queued(plan, false, habits.plan_delay_us);
  } else {
    plan();
  }
  return {habits.plan_us, time_queued(layers, true, habits.calls_delay_us) / calls};
}

}  // namespace mla::serving
