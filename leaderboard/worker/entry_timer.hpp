// The worker's side of fair play: it renews the data, times an entry and reports what it wrote.
#pragma once

#include "harness/timing/timer.hpp"
#include "leaderboard/sample_request.hpp"
#include "leaderboard/worker/inspector.hpp"

namespace mla {

// An entry with its operands for one problem. Its functions only enqueue, but for `observe`.
class LoadedEntry {
 public:
  virtual ~LoadedEntry() = default;

  // They say how many copies of the cache there are, and their output is what `observe` reads.
  virtual const Operands& operands() const = 0;
  virtual std::vector<Span> input_spans(int copy) const = 0;

  virtual void refill(const SampleRequest& wanted, int copy) = 0;
  virtual void poison() = 0;
  virtual void call(int copy) = 0;
  virtual const void* result() = 0;  // of the latest call
  virtual Observed observe(const std::vector<int32_t>& sampled) const = 0;

  virtual int64_t device_bytes_held() { return 0; }
};

// As many copies as the timer needs and, memory allowing, one for every call of a graph.
int copies_for_entry(Device& device, int64_t cache_bytes, bool for_graphs);

// Gives each copy data of its own, so that no call of a graph can reuse another's result.
void generate_distinct(Operands& operands, Probes& probes, const Problem& problem, uint64_t seed);

class EntryTimer {
 public:
  EntryTimer(Timer& timer, std::unique_ptr<LoadedEntry> entry);

  Json run_sample(const Json& request);

 private:
  Timer& timer_;
  std::unique_ptr<LoadedEntry> entry_;
  Device& device_;
  std::unique_ptr<Inspector> inspector_;
  Buffer kept_;
  bool met_every_copy_ = false;
};

}  // namespace mla
