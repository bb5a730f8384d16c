// Work runs as it is enqueued, unless its stream is being captured. Calls that the real runtime refuses, such
// as allocating during a capture, are refused here too.
#include "harness/emulator/machine.hpp"

#include <elf.h>

#include <chrono>
#include <cstring>

#include "base/error.hpp"
#include "device/device.hpp"
#include "device/hip/cards.hpp"
#include "device/hip/module.hpp"
#include "harness/emulator/workgroup.hpp"
#include "kernels/formats/format.hpp"
#include "kernels/hip/bmm/rocblas.hpp"

namespace mla::hip {
namespace gfx942 {
emulator::Kernels& kernels();
}
namespace gfx950 {
emulator::Kernels& kernels();
}
}  // namespace mla::hip

namespace mla::hip::emulator {
namespace {

constexpr Status kRefused = 1;
constexpr size_t kMemoryBytes = size_t{4} << 30;
constexpr int kComputeUnits = 8;

using Graph = std::vector<Work>;
using Event = std::chrono::steady_clock::time_point;

struct Stream {
  std::unique_ptr<Graph> capture;
};

struct LoadedModule {
  int card;
  std::string_view image;
  const Kernels& kernels;
};

struct Function {
  int card;
  std::string name;
  KernelCode code;
};

thread_local std::string last_reason;
thread_local int current_card = 0;
thread_local int capture_mode = kCaptureGlobal;
thread_local int captures = 0;

Status refuse(std::string reason, Status status = kRefused) {
  last_reason = std::move(reason);
  return status;
}

// For calls that allocate or wait.
Status unless_capturing(const char* action) {
  return captures > 0 && capture_mode != kCaptureRelaxed ? refuse(fmt::format("{} during a capture", action))
                                                         : kSuccess;
}

Status enqueue(Handle handle, const Work& work) {
  if (auto* stream = static_cast<Stream*>(handle); stream != nullptr && stream->capture) {
    stream->capture->push_back(work);
    return kSuccess;
  }
  return catch_errors(work, [](const char* reason) { last_reason = reason; }) == MLA_OK ? kSuccess : kRefused;
}

template <typename T>
Status create(Handle* handle, T value) {
  *handle = static_cast<Handle>(new T(std::move(value)));
  return kSuccess;
}

template <typename T>
Status destroy(Handle handle) {
  delete static_cast<T*>(handle);
  return kSuccess;
}

bool has_card(int card) { return card >= 0 && card < std::ssize(machine.cards); }

// NOLINTBEGIN(readability-identifier-naming): the names are AMD's.

Status hipRuntimeGetVersion(int* version) {
  *version = machine.version;
  return kSuccess;
}

Status hipGetDeviceCount(int* count) {
  *count = static_cast<int>(machine.cards.size());
  return *count == 0 ? refuse("no ROCm-capable device is detected") : kSuccess;
}

const char* hipGetErrorString(Status /*status*/) { return last_reason.c_str(); }
Status hipGetLastError() { return kSuccess; }

Status hipGetDevicePropertiesR0600(Properties* properties, int card) {
  if (!has_card(card)) return refuse("invalid device ordinal");
  const auto lds_bytes = static_cast<size_t>((machine.cards[card] == "gfx950" ? kGfx950 : kGfx942).lds_bytes);
  *properties = {.memory_bytes = kMemoryBytes, .lds_bytes = lds_bytes, .compute_units = kComputeUnits};
  machine.name.copy(properties->name, sizeof properties->name - 1);
  (machine.cards[card] + ":sramecc+:xnack-").copy(properties->arch_name, sizeof properties->arch_name - 1);
  return kSuccess;
}

Status hipGetDevice(int* card) {
  *card = current_card;
  return kSuccess;
}

Status hipSetDevice(int card) {
  if (!has_card(card)) return refuse("invalid device ordinal");
  current_card = card;
  return kSuccess;
}

Status hipDeviceSynchronize() { return captures > 0 ? refuse("waiting during a capture") : kSuccess; }

Status hipMalloc(void** memory, size_t bytes) {
  if (const Status status = unless_capturing("allocating")) return status;
  *memory = bytes > kMemoryBytes ? nullptr : std::aligned_alloc(256, round_up<size_t>(bytes, 256));
  return *memory == nullptr ? refuse("out of memory", kOutOfMemory) : kSuccess;
}

Status hipFree(void* memory) {
  std::free(memory);
  return unless_capturing("freeing");
}

Status hipMemGetInfo(size_t* available, size_t* total) {
  *available = *total = kMemoryBytes;
  return kSuccess;
}

Status hipMemcpyAsync(void* destination, const void* source, size_t bytes, int /*kind*/, Handle stream) {
  return enqueue(stream, [=] { std::memcpy(destination, source, bytes); });
}

Status hipMemsetAsync(void* destination, int value, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memset(destination, value, bytes); });
}

Status hipStreamCreateWithFlags(Handle* stream, unsigned /*flags*/) { return create(stream, Stream{}); }
Status hipStreamDestroy(Handle stream) { return destroy<Stream>(stream); }

Status hipStreamSynchronize(Handle stream) {
  return static_cast<Stream*>(stream)->capture ? refuse("waiting for a stream that is being captured")
                                               : unless_capturing("waiting");
}

Status hipEventCreateWithFlags(Handle* event, unsigned /*flags*/) { return create(event, Event{}); }
Status hipEventDestroy(Handle event) { return destroy<Event>(event); }
Status hipEventSynchronize(Handle /*event*/) { return unless_capturing("waiting"); }

Status hipEventRecord(Handle event, Handle stream) {
  return enqueue(stream, [=] { *static_cast<Event*>(event) = Event::clock::now(); });
}

Status hipEventElapsedTime(float* ms, Handle start, Handle stop) {
  *ms = std::chrono::duration<float, std::milli>(*static_cast<Event*>(stop) - *static_cast<Event*>(start))
            .count();
  return kSuccess;
}

Status hipStreamBeginCapture(Handle stream, int /*mode*/) {
  auto& capture = static_cast<Stream*>(stream)->capture;
  if (capture) return refuse("the stream is being captured already");
  capture = std::make_unique<Graph>();
  ++captures;
  return kSuccess;
}

Status hipStreamEndCapture(Handle stream, Handle* graph) {
  *graph = static_cast<Stream*>(stream)->capture.release();
  if (*graph == nullptr) return refuse("the stream is not being captured");
  --captures;
  return kSuccess;
}

Status hipThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}

Status hipGraphInstantiateWithFlags(Handle* instance, Handle graph, uint64_t /*flags*/) {
  return create(instance, *static_cast<Graph*>(graph));
}

Status hipGraphLaunch(Handle instance, Handle stream) {
  return enqueue(stream, [graph = *static_cast<Graph*>(instance)] {
    for (const Work& work : graph) work();
  });
}

Status hipGraphExecDestroy(Handle instance) { return destroy<Graph>(instance); }
Status hipGraphDestroy(Handle graph) { return destroy<Graph>(graph); }

// The real code object says which target's source to run, and must have every kernel that is asked for.
Status hipModuleLoadData(Handle* module, const void* image) {
  constexpr uint32_t kGfx942Machine = 0x4C;
  if (const Status status = unless_capturing("loading a module")) return status;
  const auto& header = *static_cast<const Elf64_Ehdr*>(image);
  if (header.e_machine != EM_AMDGPU) return refuse("this is no AMD code object");
  const bool older = (header.e_flags & 0xFF) == kGfx942Machine;
  const std::string& arch = machine.cards[current_card];
  if (arch != "any" && arch != (older ? "gfx942" : "gfx950"))
    return refuse("the code object is not for " + arch);
  const std::string_view bytes(static_cast<const char*>(image), header.e_shoff);
  return create(module, LoadedModule{current_card, bytes, older ? gfx942::kernels() : gfx950::kernels()});
}

Status hipModuleGetFunction(Handle* function, Handle handle, const char* name) {
  const auto& module = *static_cast<const LoadedModule*>(handle);
  if (!module.kernels.contains(name) ||
      module.image.find(name + std::string(".kd")) == std::string_view::npos)
    return refuse("the code object has no such kernel");
  return create(function, Function{module.card, name, module.kernels.at(name)});
}

Status hipModuleLaunchKernel(Handle handle, unsigned groups, unsigned groups_y, unsigned groups_z,
                             unsigned threads, unsigned threads_y, unsigned threads_z,
                             unsigned dynamic_lds_bytes, Handle stream, void** arguments, void** /*extra*/) {
  const auto& function = *static_cast<const Function*>(handle);
  if (function.card != current_card) return refuse("the kernel was loaded on another card");
  if (groups == 0 || threads != static_cast<unsigned>(function.code.threads) ||
      groups > most_groups(function.code.threads) || groups_y * groups_z * threads_y * threads_z != 1 ||
      dynamic_lds_bytes != 0) {
    return refuse("invalid launch configuration");
  }
  if (function.name == machine.idle_kernel) return kSuccess;
  const auto* bytes = static_cast<const std::byte*>(arguments[0]);
  return enqueue(stream,
                 [code = function.code, copy = std::vector(bytes, bytes + function.code.argument_bytes),
                  groups] { run_grid(code, copy.data(), static_cast<int>(groups)); });
}

// NOLINTEND(readability-identifier-naming)

// A rocBLAS handle is where it keeps its stream.
void rocblas_initialize() {}
Status rocblas_create_handle(Handle* handle) { return create<Handle>(handle, nullptr); }
Status rocblas_set_atomics_mode(Handle /*handle*/, int /*mode*/) { return kSuccess; }
Status rocblas_set_workspace(Handle /*handle*/, void* /*memory*/, size_t /*bytes*/) { return kSuccess; }
const char* rocblas_status_to_string(Status status) { return hipGetErrorString(status); }

Status rocblas_set_stream(Handle handle, Handle stream) {
  *static_cast<Handle*>(handle) = stream;
  return kSuccess;
}

// Column-major, and only with the options that bmm uses.
Status rocblas_gemm_strided_batched_ex(Handle handle, int a_operation, int b_operation, int m, int n, int k,
                                       const void* alpha, const void* a, int a_type, int a_lead,
                                       int64_t a_stride, const void* b, int b_type, int b_lead,
                                       int64_t b_stride, const void* beta, const void* /*c*/, int c_type,
                                       int c_lead, int64_t /*c_stride*/, void* d, int d_type, int d_lead,
                                       int64_t d_stride, int count, int compute_type, int /*algorithm*/,
                                       int32_t /*solution*/, uint32_t /*flags*/) {
  const bool transposed = a_operation == kRocblasTransposed;
  if (b_operation != kRocblasAsItIs || a_type != b_type || c_type != kRocblasFp32 || d_type != kRocblasFp32 ||
      compute_type != kRocblasFp32 || *static_cast<const float*>(alpha) != 1 ||
      *static_cast<const float*>(beta) != 0)
    return refuse("this GEMM is not emulated");
  if (a_lead < (transposed ? k : m) || b_lead < k || c_lead < m || d_lead < m) return refuse("invalid size");
  const int dtype = a_type == kRocblasBf16 ? MLA_DTYPE_BF16 : MLA_DTYPE_FP16;
  return enqueue(*static_cast<Handle*>(handle), [=] {
    std::vector<float> a_column(m);
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      const uint16_t* left = static_cast<const uint16_t*>(a) + matrix * a_stride;
      const uint16_t* right = static_cast<const uint16_t*>(b) + matrix * b_stride;
      float* result = static_cast<float*>(d) + matrix * d_stride;
      for (int64_t column = 0; column < n; ++column) std::fill_n(result + column * d_lead, m, 0.0F);
      for (int64_t inner = 0; inner < k; ++inner) {
        for (int64_t row = 0; row < m; ++row)
          a_column[row] = decode_half(dtype, left[transposed ? inner + row * a_lead : row + inner * a_lead]);
        for (int64_t column = 0; column < n; ++column) {
          const float factor = decode_half(dtype, right[inner + column * b_lead]);
          for (int64_t row = 0; row < m; ++row) result[row + column * d_lead] += a_column[row] * factor;
        }
      }
    }
  });
}

}  // namespace

void* symbol(const char* name) {
#define MLA_OFFER(function, ...)         \
  if (std::strcmp(name, #function) == 0) \
    return reinterpret_cast<void*>(std::add_pointer_t<__VA_ARGS__>{function});
  MLA_HIP_FUNCTIONS(MLA_OFFER)
  MLA_ROCBLAS_FUNCTIONS(MLA_OFFER)
  return nullptr;
}

}  // namespace mla::hip::emulator
