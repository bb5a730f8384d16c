// Holds our declarations of HIP, and of rocBLAS where its header is installed, to AMD's. It only has to
// compile:
//
//   c++ -std=c++20 -fsyntax-only -I. -Iinclude -I/opt/rocm/include tests/hip/header_check.cpp
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>

#include <type_traits>

#include "device/hip/api.hpp"
#include "kernels/hip/bmm/rocblas.hpp"

#if __has_include(<rocblas/rocblas.h>)
#include <rocblas/rocblas.h>
#endif

using namespace mla::hip;

static_assert(HIP_VERSION_MAJOR == 6 || HIP_VERSION_MAJOR == 7);
static_assert(HIP_VERSION == HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000 + HIP_VERSION_PATCH);

// One of AMD's types as we spell it: an enumeration is an int, and a pointer to a hidden struct is a Handle.
template <typename T>
struct Ours {
  using Plain = std::conditional_t<std::is_same_v<T, unsigned long long>, uint64_t, T>;
  using Type =
      std::conditional_t<std::is_enum_v<T>, int, std::conditional_t<std::is_class_v<T>, void, Plain>>;
};

template <>
struct Ours<hipDeviceProp_t> {
  using Type = Properties;
};

template <typename T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};

template <typename Result, typename... Arguments>
struct Ours<Result(Arguments...)> {
  using Type = typename Ours<Result>::Type(typename Ours<Arguments>::Type...);
};

#define MLA_CHECK_FUNCTION(name, ...) \
  static_assert(std::is_same_v<Ours<decltype(::name)>::Type, __VA_ARGS__>, #name);
MLA_HIP_FUNCTIONS(MLA_CHECK_FUNCTION)

static_assert(sizeof(hipError_t) == sizeof(int) && sizeof(hipMemcpyKind) == sizeof(int) &&
              sizeof(hipStreamCaptureMode) == sizeof(int));
static_assert(kSuccess == hipSuccess);
static_assert(kOutOfMemory == hipErrorOutOfMemory);
static_assert(kMemcpyDefault == hipMemcpyDefault);
static_assert(kStreamNonBlocking == hipStreamNonBlocking);
static_assert(kEventDisableSystemFence == hipEventDisableSystemFence);
static_assert(kCaptureGlobal == hipStreamCaptureModeGlobal);
static_assert(kCaptureRelaxed == hipStreamCaptureModeRelaxed);

#define MLA_CHECK_FIELD(ours, theirs)                                              \
  static_assert(offsetof(Properties, ours) == offsetof(hipDeviceProp_t, theirs) && \
                std::is_same_v<decltype(Properties::ours), decltype(hipDeviceProp_t::theirs)>)
static_assert(sizeof(Properties) == sizeof(hipDeviceProp_t) &&
              alignof(Properties) == alignof(hipDeviceProp_t));
MLA_CHECK_FIELD(name, name);
MLA_CHECK_FIELD(memory_bytes, totalGlobalMem);
MLA_CHECK_FIELD(lds_bytes, sharedMemPerBlock);
MLA_CHECK_FIELD(compute_units, multiProcessorCount);
MLA_CHECK_FIELD(arch_name, gcnArchName);

#if __has_include(<rocblas/rocblas.h>)
MLA_ROCBLAS_FUNCTIONS(MLA_CHECK_FUNCTION)
static_assert(kSuccess == rocblas_status_success);
static_assert(kRocblasOutOfMemory == rocblas_status_memory_error);
static_assert(kRocblasAsItIs == rocblas_operation_none);
static_assert(kRocblasTransposed == rocblas_operation_transpose);
static_assert(kRocblasFp16 == rocblas_datatype_f16_r);
static_assert(kRocblasFp32 == rocblas_datatype_f32_r);
static_assert(kRocblasBf16 == rocblas_datatype_bf16_r);
static_assert(kRocblasNoAtomics == rocblas_atomics_not_allowed);
static_assert(kRocblasStandardAlgorithm == rocblas_gemm_algo_standard);
#endif
