#include "kernels/ptx_plugin.hpp"

#include <mutex>
#include <sstream>

#include "base/shared_library.hpp"
#include "kernels/common/describe.hpp"
#include "kernels/formats/format.hpp"
#include "mla/device_kernel.h"
#include "spec/names.hpp"

namespace mla {
namespace {

// The few functions of the driver that are needed, declared here so that building them needs no toolkit.
struct Driver {
  using Handle = void*;
  SharedLibrary file{"libcuda.so.1"};
  int (*init)(unsigned) = file.function<int(unsigned)>("cuInit");
  int (*describe)(int, const char**) = file.function<int(int, const char**)>("cuGetErrorString");
  int (*device_at)(int*, int) = file.function<int(int*, int)>("cuDeviceGet");
  using Load = int(Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned);
  Load* load = file.function<Load>("cuLibraryLoadData");
  int (*find)(Handle*, Handle,
              const char*) = file.function<int(Handle*, Handle, const char*)>("cuLibraryGetKernel");
  int (*set)(int, int, Handle, int) = file.function<int(int, int, Handle, int)>("cuKernelSetAttribute");
  using Launch = int(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                     void**, void**);
  Launch* launch = file.function<Launch>("cuLaunchKernel");

  void check(int code, const char* action) const {
    if (code == 0) return;
    const char* text = nullptr;
    describe(code, &text);
    fail(MLA_ERROR_DEVICE, "{}: {}", action, text == nullptr ? "an unknown error" : text);
  }
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

template <typename Body>
mla_status with_reason(mla_reason* reason, Body&& body) {
  return catch_errors(body, [=](const char* text) {
    static_cast<void>(std::snprintf(reason->text, sizeof reason->text, "%s", text));
  });
}

// PTX spells it `mla_description[104] = {1, 0, ...}`, and leaves out the zeros at the end.
mla_device_kernel read_description(const std::string& ptx) {
  const size_t name = ptx.find(" mla_description[");
  const size_t open = ptx.find_first_of("{;", name);
  if (open == std::string::npos || ptx[open] != '{')
    reject("it has neither mla_plugin_kernel (kernel.h) nor MLA_DEVICE_KERNEL (device_kernel.h)");
  std::istringstream numbers(ptx.substr(open, ptx.find('}', open) - open));
  std::array<uint8_t, sizeof(mla_device_kernel)> bytes{};
  char separator = 0;
  for (size_t index = 0, value = 0; index < bytes.size() && numbers >> separator >> value; ++index)
    bytes.at(index) = static_cast<uint8_t>(value);
  mla_device_kernel description{};
  std::memcpy(&description, bytes.data(), bytes.size());
  description.name[sizeof description.name - 1] = '\0';
  return description;
}

class PtxKernel {
 public:
  const mla_device_kernel description;
  const mla_param splits_param{"splits", "blocks that share a sequence", 1, description.max_splits};
  const std::string features = feature_words();

  explicit PtxKernel(std::string ptx) : description(read_description(ptx)), ptx_(std::move(ptx)) {
    if (description.abi_version != MLA_KERNEL_ABI_VERSION) return;  // The catalog says so.
    if (description.threads < 1 || description.threads > 1024 || description.heads_per_block < 1 ||
        description.shared_bytes < 0 || description.max_splits > 65535)
      reject(
          "MLA_DEVICE_KERNEL needs 1 to 1024 threads, heads_per_block of 1 or more, and max_splits under "
          "65536");
  }

  const std::string& ptx() const { return ptx_; }
  bool splits_work() const { return description.max_splits > 1; }

  bool handles(uint32_t flag) const { return (description.handles & flag) != 0; }

  std::string feature_words() const {
    std::string words = "mla q_bf16 q_fp16";
    for (const auto& [flag, word] : {std::pair(MLA_HANDLES_GQA, " gqa"),
                                     {MLA_HANDLES_WINDOW, " window"},
                                     {MLA_HANDLES_SOFT_CAP, " soft_cap"}}) {
      if (handles(flag)) words += word;
    }
    for (int format = 0; format < kFormatCount; ++format) {
      if (format_of(format).scaling == Scaling::kPacked) continue;  // Its grid is one of sequences.
      if ((description.kv_formats >> format & 1) != 0) words += " " + kKvFormats.of(format);
    }
    return words;
  }

  void offer(const mla_config& config, mla_candidate_sink sink, void* context) const {
    constexpr int kLeastTokens = 32;
    const int most =
        std::clamp(longest_expected(config.step) / kLeastTokens, 1, std::max(description.max_splits, 1));
    for (int32_t splits = 1; splits <= most; splits *= 2) sink(context, &splits);
  }

  void check(const mla_config& config) const {
    const mla_geometry& geometry = config.geometry;
    require(description.qk_dim == 0 || description.qk_dim == geometry.qk_dim, "needs qk_dim {}",
            description.qk_dim);
    require(description.v_dim == 0 || description.v_dim == geometry.v_dim, "needs v_dim {}",
            description.v_dim);
    require(config.step.q_len == 1 || handles(MLA_HANDLES_DRAFTS), "needs q_len 1");
    require(geometry.q_dtype == format_of(geometry.kv_format).default_q_dtype ||
                handles(MLA_HANDLES_EITHER_Q_DTYPE),
            "does not read Q as {}", kDtypes.of(geometry.q_dtype));
    require(description.shared_bytes <= config.device.shared_bytes,
            "needs more shared memory than the GPU has");
    require(blocks(config) <= INT32_MAX, "has too many blocks");
  }

  mla_workspace_size workspace_size(const mla_config& config) const {
    const size_t rows = static_cast<size_t>(config.step.batch) * config.step.q_len * config.geometry.heads;
    return {0, splits_work() ? rows * config.params[0] * (config.geometry.v_dim + 1) * sizeof(float) : 0};
  }

  void prepare(const mla_device_info& device) {
    constexpr int kMaxDynamicSharedBytes = 8;  // a CUfunction_attribute
    const Driver& cuda = driver();
    std::call_once(loaded_, [&] {
      void* library = nullptr;
      cuda.check(cuda.init(0), "starting the driver");
      cuda.check(cuda.load(&library, ptx_.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
                 "loading the PTX");
      cuda.check(cuda.find(&attend_, library, "mla_attend"), "finding mla_attend");
      if (splits_work()) cuda.check(cuda.find(&merge_, library, "mla_merge"), "finding mla_merge");
    });
    int gpu = 0;
    cuda.check(cuda.device_at(&gpu, device.index), "selecting the GPU");
    cuda.check(cuda.set(kMaxDynamicSharedBytes, description.shared_bytes, attend_, gpu),
               "asking for shared memory");
  }

  void run(mla_config config, mla_sequences sequences, mla_tensors tensors, void* partials,
           void* stream) const {
    std::array<void*, 4> arguments{&config, &sequences, &tensors, static_cast<void*>(&partials)};
    const auto launch = [&](void* kernel, int splits, int shared_bytes, const char* action) {
      driver().check(driver().launch(kernel, blocks(config), splits, 1, description.threads, 1, 1,
                                     shared_bytes, stream, arguments.data(), nullptr),
                     action);
    };
    launch(attend_, splits_work() ? config.params[0] : 1, description.shared_bytes, "launching mla_attend");
    if (splits_work()) launch(merge_, 1, 0, "launching mla_merge");
  }

 private:
  int64_t blocks(const mla_config& config) const {
    return int64_t{config.step.batch} * config.step.q_len *
           ceil_div<int64_t>(config.geometry.heads, description.heads_per_block);
  }

  std::string ptx_;
  std::once_flag loaded_;
  void* attend_ = nullptr;
  void* merge_ = nullptr;
};

// A descriptor's functions have no context, so each kernel has a slot with functions of its own.
constexpr size_t kSlots = 16;
std::array<PtxKernel*, kSlots> slots{};

template <size_t Slot>
mla_kernel describe_slot() {
  const PtxKernel& kernel = *slots[Slot];
  return {.abi_version = kernel.description.abi_version,
          .name = kernel.description.name,
          .backend = MLA_BACKEND_CUDA,
          .precision = kernel.description.precision,
          .params = &kernel.splits_param,
          .param_count = kernel.splits_work() ? 1 : 0,
          .candidates = [](const mla_config* config, int32_t /*exhaustive*/, mla_candidate_sink sink,
                           void* context) { slots[Slot]->offer(*config, sink, context); },
          .supports =
              [](const mla_config* config, mla_reason* reason) {
                return with_reason(reason, [&] { slots[Slot]->check(*config); });
              },
          .workspace_size = [](const mla_config* config) { return slots[Slot]->workspace_size(*config); },
          .prepare =
              [](const mla_device_info* device, mla_reason* reason) {
                return with_reason(reason, [&] { slots[Slot]->prepare(*device); });
              },
          .run =
              [](const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                 const mla_workspace* workspace, void* stream, mla_reason* reason) {
                return with_reason(reason, [&] {
                  slots[Slot]->run(*config, *sequences, *tensors, workspace->scratch, stream);
                });
              },
          .features = kernel.features.c_str()};
}

template <size_t... Slot>
mla_kernel describe_slot_at(size_t slot, std::index_sequence<Slot...> /*slots*/) {
  return std::array{describe_slot<Slot>...}.at(slot)();
}

}  // namespace

mla_kernel describe_ptx(std::string ptx) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto* const slot = std::ranges::find_if(
      slots, [&](const PtxKernel* kernel) { return kernel == nullptr || kernel->ptx() == ptx; });
  if (slot == slots.end()) reject("a process can load at most {} PTX kernels", kSlots);
  if (*slot == nullptr) *slot = new PtxKernel(std::move(ptx));
  return describe_slot_at(slot - slots.begin(), std::make_index_sequence<kSlots>());
}

}  // namespace mla
