#pragma once

#include "device/device.hpp"

namespace mla {

// In GB/s, of the fastest way to read a large buffer after a flush of the last-level cache.
double read_bandwidth_gbps(Device& device);

}  // namespace mla
