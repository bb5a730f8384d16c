#include "device/nvml.hpp"

#include <array>
#include <optional>

#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace mla {
namespace {

using ThrottleFlags = int(void*, uint64_t*);

// Older drivers have only the second name, which is deprecated.
ThrottleFlags* find_throttle_flags(const SharedLibrary& library) {
  try {
    return library.function<ThrottleFlags>("nvmlDeviceGetCurrentClocksEventReasons");
  } catch (const Error&) {
    return library.function<ThrottleFlags>("nvmlDeviceGetCurrentClocksThrottleReasons");
  }
}

// nvml.h is an optional part of the toolkit, so the few calls are declared here. Each returns 0 on success.
struct Nvml {
  static constexpr int kSmClock = 1;
  static constexpr int kMemoryClock = 2;

  SharedLibrary library{"libnvidia-ml.so.1"};
  int init_status = library.function<int()>("nvmlInit_v2")();
  int (*driver_version)(char*,
                        unsigned) = library.function<int(char*, unsigned)>("nvmlSystemGetDriverVersion");
  int (*find_device)(const char*,
                     void**) = library.function<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2");
  int (*clock_mhz)(void*, int,
                   unsigned*) = library.function<int(void*, int, unsigned*)>("nvmlDeviceGetClockInfo");
  ThrottleFlags* throttle_flags = find_throttle_flags(library);
};

const Nvml* nvml() {
  static const std::optional<Nvml> loaded = []() -> std::optional<Nvml> {
    try {
      return Nvml();
    } catch (const Error&) {
      return std::nullopt;
    }
  }();
  return loaded && loaded->init_status == 0 ? &*loaded : nullptr;
}

}  // namespace

std::string nvml_driver_version() {
  std::array<char, 96> version{};
  if (nvml() == nullptr || nvml()->driver_version(version.data(), version.size()) != 0) return {};
  return version.data();
}

Clocks nvml_clocks(const std::string& pci_bus_id) {
  Clocks clocks;
  void* device = nullptr;
  if (nvml() == nullptr || nvml()->find_device(pci_bus_id.c_str(), &device) != 0) return clocks;
  nvml()->clock_mhz(device, Nvml::kSmClock, &clocks.core_mhz);
  nvml()->clock_mhz(device, Nvml::kMemoryClock, &clocks.memory_mhz);
  nvml()->throttle_flags(device, &clocks.throttle_flags);
  return clocks;
}

}  // namespace mla
