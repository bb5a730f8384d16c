// The harness's own work on a device.
#pragma once

#include <array>
#include <memory>

#include "device/device.hpp"
#include "harness/inputs/generator.hpp"
#include "kernels/common/token_lists.hpp"

namespace mla {

struct Span {
  const void* data;  // aligned to 16
  size_t bytes;
};
using Spans = std::array<Span, 3>;

// The rows that a sparse call reads, as one list for each cache.
using Gathered = std::array<ListedCache, 2>;

// All of these enqueue on the device's stream.
class Probes {
 public:
  virtual ~Probes() = default;

  virtual void fill(const Fill& job) = 0;

  // Only reads. There are several ways, and the floor is the fastest. Way 0 leaves what it read in the cache.
  virtual int read_ways() const = 0;
  virtual void read(const Spans& spans, int way) = 0;
  // Reads `rows` in place of the first span, which has as many bytes.
  virtual void gather(const Gathered& rows, const Spans& spans, int way) = 0;

  // Keeps the stream busy, so that the host can enqueue what is timed before any of it starts.
  virtual void delay(int microseconds) = 0;

  // A small ordinary kernel, to stand between two calls.
  void space() { delay(0); }
};

std::unique_ptr<Probes> make_probes(Device& device);
std::unique_ptr<Probes> make_cuda_probes(Device& device);
std::unique_ptr<Probes> make_hip_probes(Device& device);

}  // namespace mla
