#pragma once

#include <string>

#include "device/device.hpp"

namespace mla {

// Both give empty values where NVML is missing, since they only annotate results.
std::string nvml_driver_version();
Clocks nvml_clocks(const std::string& pci_bus_id);

}  // namespace mla
