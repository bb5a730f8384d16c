#include <omp.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/portable.hpp"
#include "base/system_files.hpp"
#include "device/backends.hpp"
#include "device/host_memory.hpp"

namespace mla {
namespace {

int64_t last_level_cache_bytes() {
  constexpr int64_t kAssumedBytes = 32 << 20;
  int64_t largest_kib = 0;
  for (int level = 0; level < 5; ++level) {
    largest_kib = std::max(largest_kib,
                           number_in(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", level)));
  }
  return largest_kib > 0 ? largest_kib * 1024 : kAssumedBytes;
}

class CpuDevice final : public Device {
 public:
  using Device::Device;

  void* allocate(size_t bytes) override {
    // Huge pages, as on a GPU: without them a scattered cache measures the TLB.
    constexpr size_t kHugePageBytes = 2 << 20;
    const size_t alignment = bytes >= kHugePageBytes ? kHugePageBytes : 256;
    // Linux would grant the memory and kill some process later.
    const bool fits = bytes < kHugePageBytes || bytes <= available_bytes();
    void* memory =
        fits ? std::aligned_alloc(alignment, round_up(std::max<size_t>(bytes, 1), alignment)) : nullptr;
    if (memory == nullptr) fail(MLA_ERROR_OUT_OF_MEMORY, "cannot allocate {} MiB on the CPU", bytes >> 20);
    if (alignment == kHugePageBytes) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }

  void release(void* memory) noexcept override { std::free(memory); }

  size_t available_bytes() const override { return available_host_bytes(); }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes > 0) std::memcpy(destination, source, bytes);
  }
  void fill(void* destination, uint8_t value, size_t bytes) override {
    if (bytes > 0) std::memset(destination, value, bytes);
  }

  void* stream() const override { return nullptr; }
  void synchronize() override {}
  Work capture(const Work& work) override { return work; }

  double time_us(const Work& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
};

}  // namespace

DeviceDescription describe_cpu() {
  utsname system{};
  uname(&system);
  DeviceDescription cpu;
  cpu.info.backend = MLA_BACKEND_CPU;
  cpu.info.units = omp_get_max_threads();
  cpu.info.cache_bytes = last_level_cache_bytes();
  cpu.name = proc_field("/proc/cpuinfo", "model name");
  if (cpu.name.empty()) cpu.name = fmt::format("{} CPU", system.machine);
  cpu.driver = system.machine;
  cpu.memory_bytes = total_host_bytes();
  return cpu;
}

std::unique_ptr<Device> open_cpu(const DeviceDescription& description) {
  return std::make_unique<CpuDevice>(description);
}

}  // namespace mla
