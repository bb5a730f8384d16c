#pragma once

#include <string>
#include <vector>

#include "harness/probes/probes.hpp"

namespace mla {

// What the EntryTimer does to device memory beside the probes. This one works on any device, by way of the
// host.
class Inspector {
 public:
  explicit Inspector(Device& device) : device_(device) {}
  virtual ~Inspector() = default;

  // After the stream's earlier work, and waiting for no other stream.
  virtual void enqueue_copy(void* destination, const void* source, size_t bytes) {
    device_.copy(destination, source, bytes);
  }

  // It changes when the bytes do. Sizes are multiples of 4.
  virtual std::string digest(const std::vector<Span>& spans);

 protected:
  Device& device() const { return device_; }

 private:
  Device& device_;
};

std::unique_ptr<Inspector> make_inspector(Device& device);
std::unique_ptr<Inspector> make_cuda_inspector(Device& device);

}  // namespace mla
