// The generations of instructions that the fused kernels are compiled for.
#pragma once

#include "mla/kernel.h"

namespace mla::fused {

enum class Path : uint8_t { kAmpere, kHopper, kHopperFast };
enum Loader : uint8_t { kCpAsync, kTma };
inline constexpr mla_param kLoaderParam{"loader", "0: cp.async; 1: TMA", 0, 1};

void check_device(Path path, const mla_device_info& device);
int64_t shared_limit_bytes(Path path, const mla_device_info& device);

}  // namespace mla::fused
