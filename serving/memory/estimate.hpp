// What a model's attention takes of one device's memory, and how much of it fits.
#pragma once

#include "dispatch/router.hpp"
#include "workloads/models/stack.hpp"

namespace mla::serving {

// Of all layers that keep a cache, with scales.
int64_t bytes_per_token(const Stack& stack);
int64_t bytes_per_token(const mla_geometry& geometry);  // of one layer, with its share of a second cache

struct Load {
  int32_t batch;
  int32_t context;  // of every sequence
};

class MemoryEstimate {
 public:
  // `at_hand` says that this library's kernels run on the device, so that they can state their workspace.
  MemoryEstimate(Stack stack, int32_t q_len, const DeviceDescription& device, bool at_hand);

  // In whole pages. A windowed layer keeps only the pages that its window touches.
  double cache_bytes(Load load) const;
  double workspace_bytes(Load load) const;
  bool workspace_is_exact() const { return !routers_.empty(); }

  // Both give 0 if nothing fits.
  int32_t largest_batch(int32_t context, double room_bytes) const;
  int32_t longest_context(int32_t batch, double room_bytes) const;

 private:
  bool fits(Load load, double room_bytes) const;

  Stack stack_;
  int32_t q_len_;
  int32_t units_;
  std::vector<std::shared_ptr<const Router>> routers_;
};

}  // namespace mla::serving
