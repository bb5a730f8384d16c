#include "device/device.hpp"

#include <unistd.h>

#include "device/backends.hpp"
#include "device/hip/cards.hpp"
#include "device/unusable_gpu.hpp"
#include "spec/names.hpp"

namespace mla {

std::string DeviceDescription::fingerprint() const {
  return fmt::format("{}/{}/arch {}/{} units/{} KiB cache", kBackends.of(info.backend), name, info.arch,
                     info.units, info.cache_bytes >> 10);
}

bool DeviceDescription::stands_for(DeviceDescription other) const {
  if (info.backend == MLA_BACKEND_CPU) other.info.units = info.units;
  return other.fingerprint() == fingerprint();
}

std::vector<DeviceDescription> list_devices(mla_backend backend) {
  if (backend == MLA_BACKEND_CPU) return {describe_cpu()};
  if (backend == MLA_BACKEND_HIP) return hip::list_cards();
#ifdef MLA_WITH_CUDA
  if (backend == MLA_BACKEND_CUDA) return list_cuda_devices();
#else
  if (access("/dev/nvidiactl", F_OK) == 0)
    throw UnusableGpu(
        "there is an NVIDIA driver, and this build has no cuda backend; build with the CUDA toolkit");
#endif
  fail(MLA_ERROR_DEVICE, "this build has no {} backend", kBackends.of(backend));
}

DeviceDescription describe_device(mla_backend backend, int index) {
  if (backend == MLA_BACKEND_HIP && index >= 0) return hip::describe_card(index);
  const auto devices = list_devices(backend);
  if (index < 0 || static_cast<size_t>(index) >= devices.size()) {
    fail(MLA_ERROR_DEVICE, "no {} device {}; this machine has {}", kBackends.of(backend), index,
         devices.size());
  }
  return devices[index];
}

std::unique_ptr<Device> open_device(mla_backend backend, int index) {
  const DeviceDescription description = describe_device(backend, index);
#ifdef MLA_WITH_CUDA
  if (backend == MLA_BACKEND_CUDA) return open_cuda(description);
#endif
  if (backend == MLA_BACKEND_HIP) return hip::open_card(index);
  return open_cpu(description);
}

}  // namespace mla
