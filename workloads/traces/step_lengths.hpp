#pragma once

#include "workloads/traces/trace.hpp"

namespace mla {

// The lengths that a trace's sequences have over all of their decode steps. A request that decodes for ten
// times as long is in ten times as many batches, and so it weighs ten times as much.
class StepLengths {
 public:
  StepLengths(std::istream& input, const std::string& source, const TraceFormat& format);

  // One length from each of `batch` equally likely bands, shuffled, so that even one batch is typical.
  std::vector<int32_t> draw(int32_t batch, uint64_t seed) const;

 private:
  // From `length` up to the next run's, each length occurs in `requests` steps.
  struct Run {
    int32_t length;
    int64_t requests;
    int64_t steps_before;
  };

  std::vector<Run> runs_;  // the last has no requests
};

}  // namespace mla
