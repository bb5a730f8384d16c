#pragma once

#include "device/device.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla::serving {

struct MemoryBudget {
  DeviceDescription device;
  bool at_hand = false;
  double usable_share = 0.9;
  std::optional<double> model_weight_bytes = {};  // before it is divided by tp
  int32_t batch = 0;                              // 0 takes the suite's
  int32_t context = 0;
};

// For each of the suite's stacks: its sizes at the suite's largest problem, the largest batch that fits at
// each of its lengths, and the longest context at each of its batches. Without the weights or the count of
// layers, nothing is said to fit, and those limits are only upper bounds.
Json memory_json(const Suite& suite, const MemoryBudget& budget);
std::string memory_text(const Json& summary);

}  // namespace mla::serving
