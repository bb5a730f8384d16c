#include "kernels/cuda/common/path.hpp"

#include "kernels/common/describe.hpp"

namespace mla::fused {

void check_device(Path path, const mla_device_info& device) {
  if (path == Path::kAmpere) {
    require(device.arch >= 80, "needs sm_80 or later, and this GPU is sm_{}", device.arch);
  } else {
    require(device.arch == 90, "needs Hopper (sm_90), and this GPU is sm_{}", device.arch);
  }
}

int64_t shared_limit_bytes(Path path, const mla_device_info& device) {
  // What sm_86 and sm_89 allow. Keeping to it everywhere means that a check on any card covers them.
  constexpr int64_t kAmpereBytes = int64_t{99} * 1024;
  return path == Path::kAmpere ? std::min(device.shared_bytes, kAmpereBytes) : device.shared_bytes;
}

}  // namespace mla::fused
