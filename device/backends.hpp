// What each backend gives to device.cpp.
#pragma once

#include "device/device.hpp"

namespace mla {

DeviceDescription describe_cpu();
std::unique_ptr<Device> open_cpu(const DeviceDescription& description);

std::vector<DeviceDescription> list_cuda_devices();
std::unique_ptr<Device> open_cuda(const DeviceDescription& description);

}  // namespace mla
