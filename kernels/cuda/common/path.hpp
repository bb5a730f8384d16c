// The generations of instructions that the fused kernels are compiled for.
#pragma once

#include "mla/kernel.h"

namespace mla::fused {

enum class Path : uint8_t { kAmpere, kHopper, kHopperFast };
enum Loader : uint8_t { kCpAsync, kTma, kTmaInPairs };

void check_device(Path path, const mla_device_info& device);
int64_t shared_limit_bytes(Path path, const mla_device_info& device);

// On Hopper the Ampere path is there to be checked, and needs few candidates.
inline bool is_second_choice(Path path, const mla_config& config) {
  return path == Path::kAmpere && config.device.arch == 90;
}

}  // namespace mla::fused
