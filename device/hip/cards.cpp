#include "device/hip/cards.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "device/hip/api.hpp"
#include "device/unusable_gpu.hpp"

namespace mla::hip {
namespace {

// The Infinity Cache of both targets. HIP reports only the L2 before it, which would leave timed data warm.
constexpr int64_t kLastLevelCacheBytes = int64_t{256} << 20;

class HipDevice final : public Device {
 public:
  explicit HipDevice(const DeviceDescription& description)
      : Device(description), api_(api_for(info().index)) {
    api_.check(api_.hipStreamCreateWithFlags(&stream_, kStreamNonBlocking), "creating a stream");
    // With the fence, each event would write the caches back inside the timed stretch.
    for (Handle& event : events_)
      api_.check(api_.hipEventCreateWithFlags(&event, kEventDisableSystemFence), "creating an event");
  }

  ~HipDevice() override {
    for (Handle event : events_) api_.hipEventDestroy(event);
    api_.hipStreamDestroy(stream_);
  }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    api_.check(api_.hipMalloc(&memory, std::max<size_t>(bytes, 1)), "allocating GPU memory");
    return memory;
  }

  void release(void* memory) noexcept override { api_.hipFree(memory); }

  size_t available_bytes() const override {
    std::array<size_t, 2> free_and_total{};
    api_.check(api_.hipMemGetInfo(free_and_total.data(), &free_and_total[1]), "reading free memory");
    return free_and_total[0];
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes > 0)
      api_.check(api_.hipMemcpyAsync(destination, source, bytes, kMemcpyDefault, stream_), "copying");
    api_.check(api_.hipStreamSynchronize(stream_), "copying");
  }

  void fill(void* destination, uint8_t value, size_t bytes) override {
    if (bytes > 0) api_.check(api_.hipMemsetAsync(destination, value, bytes, stream_), "filling memory");
  }

  void* stream() const override { return stream_; }
  void synchronize() override { api_.check(api_.hipDeviceSynchronize(), "waiting for the GPU"); }

  Work capture(const Work& work) override {
    const auto graph = std::make_shared<Graph>(api_);
    api_.check(api_.hipStreamBeginCapture(stream_, kCaptureGlobal), "starting a graph");
    try {
      work();
    } catch (...) {
      api_.hipStreamEndCapture(stream_, &graph->nodes);
      throw;
    }
    api_.check(api_.hipStreamEndCapture(stream_, &graph->nodes), "capturing a graph");
    api_.check(api_.hipGraphInstantiateWithFlags(&graph->instance, graph->nodes, 0), "instantiating a graph");
    return [graph, this] { api_.check(api_.hipGraphLaunch(graph->instance, stream_), "replaying a graph"); };
  }

  double time_us(const Work& work) override {
    const auto [start, stop] = events_;
    api_.check(api_.hipEventRecord(start, stream_), "recording an event");
    work();
    api_.check(api_.hipEventRecord(stop, stream_), "recording an event");
    api_.check(api_.hipEventSynchronize(stop), "waiting for the GPU");
    float elapsed_ms = 0;
    api_.check(api_.hipEventElapsedTime(&elapsed_ms, start, stop), "reading the timer");
    return elapsed_ms * 1e3;
  }

 private:
  struct Graph {
    const Api& api;
    Handle nodes = nullptr;
    Handle instance = nullptr;

    explicit Graph(const Api& runtime) : api(runtime) {}
    ~Graph() {
      if (instance != nullptr) api.hipGraphExecDestroy(instance);
      if (nodes != nullptr) api.hipGraphDestroy(nodes);
    }
  };

  const Api& api_;
  Handle stream_ = nullptr;
  std::array<Handle, 2> events_{};
};

void require_code() {
  if (std::ranges::none_of(kTargets, is_built))
    fail(MLA_ERROR_DEVICE, "this build has no hip backend; build it where ROCm or clang 22 is installed");
}

const Target& supported_target(const std::string& card, const std::string& arch, int version) {
  const auto* target =
      std::ranges::find(kTargets, arch, [](const Target& known) { return fmt::format("gfx{}", known.arch); });
  if (target == kTargets.end())
    fail(MLA_ERROR_DEVICE, "{} is {}; the kernels need gfx942 or gfx950", card, arch);
  if (version < target->oldest_runtime) {
    throw UnusableGpu(fmt::format("HIP {} is too old for {}; install ROCm 7", version_text(version), arch));
  }
  if (!is_built(*target))
    throw UnusableGpu(fmt::format("this build has no {} code; build it with a newer ROCm", arch));
  return *target;
}

int card_count(const Api& api) {
  int count = 0;
  api.check(api.hipGetDeviceCount(&count), "looking for AMD GPUs");
  return count;
}

}  // namespace

std::string version_text(int version) {
  return fmt::format("{}.{}", version / runtime_version(1, 0), version / runtime_version(0, 1) % 100);
}

bool is_built(const Target& target) {
  return std::string_view(MLA_HIP_TARGETS).find(std::to_string(target.arch)) != std::string_view::npos;
}

const Target& target_of(const mla_device_info& device) {
  for (const Target& target : kTargets) {
    if (device.index == kEmulatorIndex ? is_built(target) : target.arch == device.arch) return target;
  }
  fail(MLA_ERROR_UNSUPPORTED, "needs gfx942 or gfx950, and this GPU is gfx{}", device.arch);
}

DeviceDescription describe_card(int index) {
  require_code();
  const Api& api = api_for(index);
  const bool emulated = index == kEmulatorIndex;
  if (!emulated && (index < 0 || index >= card_count(api)))
    fail(MLA_ERROR_DEVICE, "no hip device {}; this machine has {}", index, card_count(api));
  int version = 0;
  Properties properties{};
  api.check(api.hipRuntimeGetVersion(&version), "reading HIP's version");
  api.check(api.hipGetDevicePropertiesR0600(&properties, emulated ? 0 : index),
            "reading the GPU's properties");
  const std::string features = properties.arch_name;
  const std::string arch = features.substr(0, features.find(':'));
  const std::string name = properties.name[0] == '\0' ? "AMD " + arch : properties.name;
  return {.info = {.backend = MLA_BACKEND_HIP,
                   .index = index,
                   .arch = emulated ? 0 : supported_target(name, arch, version).arch,
                   .units = properties.compute_units,
                   .shared_bytes = static_cast<int64_t>(properties.lds_bytes),
                   .cache_bytes = kLastLevelCacheBytes},
          .name = name,
          .driver = fmt::format("HIP {}.{}", version_text(version), version % runtime_version(0, 1)),
          .memory_bytes = static_cast<int64_t>(properties.memory_bytes)};
}

std::vector<DeviceDescription> list_cards() {
  require_code();
  std::vector<DeviceDescription> cards;
  const int count = card_count(api_for(0));
  for (int index = 0; index < count; ++index) {
    try {
      cards.push_back(describe_card(index));
    } catch (const Error&) {
      if (cards.empty() && index == count - 1) throw;
    }
  }
  return cards;
}

std::unique_ptr<Device> attach_to_card(int index) {
  return std::make_unique<HipDevice>(describe_card(index));
}

std::unique_ptr<Device> open_card(int index) {
  const DeviceDescription card = describe_card(index);
  const Api& api = api_for(index);
  api.check(api.hipSetDevice(std::max(index, 0)), "selecting the GPU");
  return std::make_unique<HipDevice>(card);
}

}  // namespace mla::hip
