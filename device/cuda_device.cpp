#include <algorithm>
#include <array>
#include <optional>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "device/backends.hpp"
#include "device/cuda_check.hpp"
#include "device/unusable_gpu.hpp"

namespace mla {
namespace {

using DriverVersion = int(char*, unsigned);
using FindDevice = int(const char*, void**);
using ClockMhz = int(void*, int, unsigned*);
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
  DriverVersion* driver_version = library.function<DriverVersion>("nvmlSystemGetDriverVersion");
  FindDevice* find_device = library.function<FindDevice>("nvmlDeviceGetHandleByPciBusId_v2");
  ClockMhz* clock_mhz = library.function<ClockMhz>("nvmlDeviceGetClockInfo");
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

// This and the next give empty values where NVML is missing, since they only annotate results.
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

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceDescription& description) : Device(description) {
    check_cuda(cudaSetDevice(info().index), "selecting the GPU");
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
    check_cuda(cudaEventCreate(&start_), "creating an event");
    check_cuda(cudaEventCreate(&stop_), "creating an event");
    check_cuda(cudaDeviceGetPCIBusId(bus_id_.data(), static_cast<int>(bus_id_.size()), info().index),
               "reading the bus id");
  }

  ~CudaDevice() override {
    cudaEventDestroy(stop_);
    cudaEventDestroy(start_);
    cudaStreamDestroy(stream_);
  }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, std::max<size_t>(bytes, 1)), "allocating GPU memory");
    return memory;
  }

  void release(void* memory) noexcept override { cudaFree(memory); }

  size_t available_bytes() const override {
    size_t available = 0;
    size_t total = 0;
    check_cuda(cudaMemGetInfo(&available, &total), "reading free memory");
    return available;
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream_), "copying");
    check_cuda(cudaStreamSynchronize(stream_), "copying");
  }

  void fill(void* destination, uint8_t value, size_t bytes) override {
    check_cuda(cudaMemsetAsync(destination, value, bytes, stream_), "filling memory");
  }

  void* stream() const override { return stream_; }
  void synchronize() override { check_cuda(cudaDeviceSynchronize(), "waiting for the GPU"); }

  Work capture(const Work& work) override {
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "starting a graph");
    cudaGraph_t graph = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check_cuda(cudaStreamEndCapture(stream_, &graph), "capturing a graph");
    cudaGraphExec_t instance = nullptr;
    const cudaError_t code = cudaGraphInstantiate(&instance, graph, 0);
    cudaGraphDestroy(graph);
    check_cuda(code, "instantiating a graph");
    const std::shared_ptr<CUgraphExec_st> owned(instance, cudaGraphExecDestroy);
    check_cuda(cudaGraphUpload(instance, stream_), "uploading a graph");
    return [owned, this] { check_cuda(cudaGraphLaunch(owned.get(), stream_), "replaying a graph"); };
  }

  double time_us(const Work& work) override {
    check_cuda(cudaEventRecord(start_, stream_), "recording an event");
    work();
    check_cuda(cudaEventRecord(stop_, stream_), "recording an event");
    check_cuda(cudaEventSynchronize(stop_), "waiting for the GPU");
    float elapsed_ms = 0;
    check_cuda(cudaEventElapsedTime(&elapsed_ms, start_, stop_), "reading the timer");
    return elapsed_ms * 1e3;
  }

  void unpin_cache() override { check_cuda(cudaCtxResetPersistingL2Cache(), "resetting the L2 cache"); }
  Clocks clocks() const override { return nvml_clocks(bus_id_.data()); }

 private:
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  std::array<char, 32> bus_id_{};
};

struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  int (*get_context)(void**) = library.function<int(void**)>("cuCtxGetCurrent");
  int (*set_context)(void*) = library.function<int(void*)>("cuCtxSetCurrent");
};

const Driver& driver_calls() {
  static const Driver loaded;
  return loaded;
}

// Any driver of a CUDA release's major version runs it.
std::string old_driver_message(int driver) {
  constexpr int kMajor = CUDART_VERSION / 1000;
  constexpr const char* kFirstDriver = kMajor == 12   ? " (525 or later)"
                                       : kMajor == 13 ? " (580 or later)"
                                                      : "";
  return fmt::format("the NVIDIA driver is for CUDA {}.{}, and this build needs a driver for CUDA {}{}",
                     driver / 1000, driver % 1000 / 10, kMajor, kFirstDriver);
}

}  // namespace

void* current_cuda_context() {
  void* context = nullptr;
  driver_calls().get_context(&context);
  return context;
}

void restore_cuda_context(void* context) noexcept { driver_calls().set_context(context); }

void fail_cuda(cudaError_t code, const char* action) {
  cudaGetLastError();  // Otherwise the next launch would report this error as its own.
  fail(code == cudaErrorMemoryAllocation ? MLA_ERROR_OUT_OF_MEMORY : MLA_ERROR_DEVICE, "{}: {}", action,
       cudaGetErrorString(code));
}

std::vector<DeviceDescription> list_cuda_devices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    fail(MLA_ERROR_DEVICE, "no NVIDIA driver is installed");
  }
  int count = 0;
  const cudaError_t code = cudaGetDeviceCount(&count);
  if (code == cudaErrorNoDevice || code == cudaErrorStubLibrary) fail_cuda(code, "looking for NVIDIA GPUs");
  if (code != cudaSuccess) {
    cudaGetLastError();
    throw UnusableGpu(driver / 1000 < CUDART_VERSION / 1000
                          ? old_driver_message(driver)
                          : fmt::format("the NVIDIA driver does not start: {}", cudaGetErrorString(code)));
  }
  std::vector<DeviceDescription> devices;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
    devices.push_back(
        {.info = {.backend = MLA_BACKEND_CUDA,
                  .index = index,
                  .arch = properties.major * 10 + properties.minor,
                  .units = properties.multiProcessorCount,
                  .shared_bytes = static_cast<int64_t>(properties.sharedMemPerBlockOptin),
                  .cache_bytes = properties.l2CacheSize},
         .name = properties.name,
         .driver = fmt::format("{} (CUDA {}.{})", nvml_driver_version(), driver / 1000, driver % 1000 / 10),
         .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem)});
  }
  return devices;
}

std::unique_ptr<Device> open_cuda(const DeviceDescription& description) {
  return std::make_unique<CudaDevice>(description);
}

}  // namespace mla
