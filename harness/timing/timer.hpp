#pragma once

#include <cmath>
#include <map>

#include "dispatch/table.hpp"
#include "harness/probes/probes.hpp"

namespace mla {

inline constexpr int kLeastGraphCalls = 8;

// Sampling stops at `most`; or at `least` once `budget_us` is spent; or as soon as every sample is above
// `give_up_us`.
struct Sampling {
  int least = 1;
  int most = 1;
  double budget_us = 0;
  double give_up_us = INFINITY;
};

struct Timing {
  std::vector<double> samples_us;  // per call
  int calls_per_sample = 1;
};

// Calls that are ready to be timed.
struct Rehearsed {
  Work work;
  int calls;
  double spacers_us;  // what the kernels between the calls take alone

  double per_call_us(double elapsed_us) const { return (elapsed_us - spacers_us) / calls; }
};

// How many copies of a cache keep each call from finding it in the last-level cache.
int copies_needed(int64_t cache_bytes, const mla_device_info& device, Mode mode);

// Times calls in mode `graph` or `cold`. Every kernel and the floor go through it.
class Timer {
 public:
  using Call = std::function<void(int copy)>;

  Timer(Device& device, Probes& probes);

  Timing time(Mode mode, int copies, const Call& call, const Sampling& sampling);

  // The steps of `time`, for a caller that changes the data between them. `rehearse` captures calls 0 to
  // `calls` - 1 where the mode asks for a graph, and pays the costs of a first use.
  int calls_per_sample(Mode mode, int copies) const;
  Rehearsed rehearse(Mode mode, int calls, const Call& call);
  double time_after_flush(Mode mode, const Work& work);

  // Until the whole device is idle, for work that leaves the stream. The host's time to launch it counts.
  double time_until_idle(const Work& work);

  // With warm caches, as a step's plan runs.
  double time_once_per_step(const Work& work);

  // Enqueues a read that leaves nothing else in the last-level cache.
  void flush();

 private:
  bool on_gpu() const { return device_.info().backend != MLA_BACKEND_CPU; }
  bool replays(Mode mode) const { return on_gpu() && mode == Mode::kGraph; }
  void settle();
  double spacers_us(int count);
  double time_held(Mode mode, const Work& work);

  Device& device_;
  Probes& probes_;
  Buffer flush_buffer_;
  std::map<int, double> spacers_us_;  // by their count
};

}  // namespace mla
