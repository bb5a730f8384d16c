// The part of the HIP runtime that we call. It is declared here and opened at run time, so that building
// needs no ROCm and one binary serves ROCm 6 and 7. tests/hip/header_check.cpp holds it to AMD's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace mla::hip {

using Status = int;
using Handle = void*;  // a stream, event, graph, module or function

inline constexpr Status kSuccess = 0;
inline constexpr Status kOutOfMemory = 2;
inline constexpr int kMemcpyDefault = 4;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableSystemFence = 0x20000000;
inline constexpr int kCaptureGlobal = 0;
inline constexpr int kCaptureRelaxed = 2;

// hipDeviceProp_t as it has been since ROCm 6.0.
struct Properties {
  char name[256];
  char identifiers[32];
  size_t memory_bytes;
  size_t lds_bytes;
  char limits[84];
  int compute_units;
  char features[768];
  char arch_name[256];  // "gfx942:sramecc+:xnack-"
  char rest[56];
};

// Every release has these, and they tell whether it has the others.
#define MLA_HIP_BASIC_FUNCTIONS(X)      \
  X(hipRuntimeGetVersion, Status(int*)) \
  X(hipGetDeviceCount, Status(int*))    \
  X(hipGetErrorString, const char*(Status))

#define MLA_HIP_FUNCTIONS(X)                                                                          \
  MLA_HIP_BASIC_FUNCTIONS(X)                                                                          \
  X(hipGetLastError, Status())                                                                        \
  X(hipGetDevicePropertiesR0600, Status(Properties*, int))                                            \
  X(hipGetDevice, Status(int*))                                                                       \
  X(hipSetDevice, Status(int))                                                                        \
  X(hipDeviceSynchronize, Status())                                                                   \
  X(hipMalloc, Status(void**, size_t))                                                                \
  X(hipFree, Status(void*))                                                                           \
  X(hipMemGetInfo, Status(size_t*, size_t*))                                                          \
  X(hipMemcpyAsync, Status(void*, const void*, size_t, int, Handle))                                  \
  X(hipMemsetAsync, Status(void*, int, size_t, Handle))                                               \
  X(hipStreamCreateWithFlags, Status(Handle*, unsigned))                                              \
  X(hipStreamDestroy, Status(Handle))                                                                 \
  X(hipStreamSynchronize, Status(Handle))                                                             \
  X(hipEventCreateWithFlags, Status(Handle*, unsigned))                                               \
  X(hipEventDestroy, Status(Handle))                                                                  \
  X(hipEventRecord, Status(Handle, Handle))                                                           \
  X(hipEventSynchronize, Status(Handle))                                                              \
  X(hipEventElapsedTime, Status(float*, Handle, Handle))                                              \
  X(hipStreamBeginCapture, Status(Handle, int))                                                       \
  X(hipStreamEndCapture, Status(Handle, Handle*))                                                     \
  X(hipThreadExchangeStreamCaptureMode, Status(int*))                                                 \
  X(hipGraphInstantiateWithFlags, Status(Handle*, Handle, uint64_t))                                  \
  X(hipGraphLaunch, Status(Handle, Handle))                                                           \
  X(hipGraphExecDestroy, Status(Handle))                                                              \
  X(hipGraphDestroy, Status(Handle))                                                                  \
  X(hipModuleLoadData, Status(Handle*, const void*))                                                  \
  X(hipModuleGetFunction, Status(Handle*, Handle, const char*))                                       \
  X(hipModuleLaunchKernel, Status(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                                  unsigned, Handle, void**, void**))

#define MLA_FUNCTION_POINTER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;

// Gives a library's function by name, or throws.
using Symbols = std::function<void*(const char* name)>;

struct Api {
  MLA_HIP_FUNCTIONS(MLA_FUNCTION_POINTER)

  void check(Status status, const char* action) const;
};

// The emulator is a HIP device with this index. Everything above the runtime's functions treats it as a card.
inline constexpr int kEmulatorIndex = -1;

// Only programs that link the emulator can offer it.
void install_emulator(const Symbols& symbols);
const Symbols& emulator_symbols();

// The runtime that serves a device. Throws MLA_ERROR_DEVICE with the reason if there is none.
const Api& api_for(int index);

// Makes a card current for a scope, and leaves the caller's choice as it was.
class CurrentCard {
 public:
  explicit CurrentCard(int index);
  CurrentCard(const CurrentCard&) = delete;
  CurrentCard& operator=(const CurrentCard&) = delete;
  ~CurrentCard();

 private:
  const Api& api_;
  int ordinal_;
  int previous_ = 0;
};

// Lets this thread set something up while the caller may be capturing a graph.
class OutsideCapture {
 public:
  explicit OutsideCapture(int index);
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture();

 private:
  const Api& api_;
  int mode_ = kCaptureRelaxed;
};

// Opens lib`stem`.so: the file that the environment variable `override_name` names; else the copy that the
// process has loaded, as PyTorch brings its own; else the installed one, trying `versions` in order.
Symbols open_rocm_library(const char* stem, const char* override_name, std::initializer_list<int> versions);

}  // namespace mla::hip
