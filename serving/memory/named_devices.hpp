#pragma once

#include <optional>

#include "device/device.hpp"

namespace mla::serving {

// A GPU's name, memory and count of SMs or CUs, as its driver reports them. "h100" and "NVIDIA H100" both
// work.
std::optional<DeviceDescription> named_device(const std::string& name);
std::vector<std::string> device_names();

}  // namespace mla::serving
