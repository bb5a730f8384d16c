#pragma once

#include <functional>

#include "harness/timing/timer.hpp"
#include "harness/trial.hpp"

namespace mla {

struct Effort {
  bool validate = true;   // before timing; the timed calls' output is judged in any case
  bool new_data = false;  // other values in the same buffers
  Sampling sampling;
};

// One problem on one device: a candidate in, a trial out. A failing kernel is a status and no exception.
class Bench {
 public:
  virtual ~Bench() = default;

  // Throws MLA_ERROR_OUT_OF_MEMORY where the problem itself does not fit the device.
  virtual Trial measure(const Candidate& candidate, const Effort& effort) = 0;
};

// Fails a timed trial whose samples cannot be true, and otherwise gives them to it. `wall_us` is how long the
// measuring took by a clock outside the worker. Another program may have slowed the trial's floor, so samples
// that beat it are held against `retimed_floor_us()` too.
void accept_samples(Trial& trial, const Timing& timing, double wall_us,
                    const std::function<double()>& retimed_floor_us);

}  // namespace mla
