#pragma once

#include "harness/timing/timer.hpp"
#include "serving/replay/layer_data.hpp"
#include "serving/replay/policies.hpp"

namespace mla::serving {

struct StepTime {
  double plan_us;
  double layer_us;
};

// Runs one decode step and says how long the device took. Each step has a shape of its own, so there is one
// sample and no graph. On a GPU the last-level cache is flushed, and the calls, each on another copy of the
// cache, queue up behind a delay, so that the host's time to launch them does not count.
class StepTimer {
 public:
  StepTimer(Device& device, Probes& probes);

  // Puts the batch's lengths and block table on the device.
  void load(const Batch& batch);

  // The last call is on copy 0.
  StepTime time(const Launch& launch, const LayerData& cache, int calls, std::span<const int32_t> hot_pages);

 private:
  double time_queued(const Work& work, bool flush, int& delay_us);
  void prefetch(const std::vector<Span>& spans);
  void reserve(Buffer& buffer, size_t bytes);
  const int32_t* upload(Buffer& buffer, const std::vector<int32_t>& values);

  struct Habits {
    int plan_delay_us = 0;
    int calls_delay_us = 0;
    int64_t plans = 0;
    double plan_us = 0;
  };

  Device& device_;
  Probes& probes_;
  std::optional<Timer> flusher_;          // on a GPU
  std::map<std::string, Habits> habits_;  // by kernel
  Buffer lengths_;
  Buffer block_table_;
  Buffer state_;
  Buffer scratch_;
  mla_sequences sequences_{};
};

}  // namespace mla::serving
