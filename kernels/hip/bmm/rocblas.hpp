// The part of rocBLAS that we call, declared here for the same reason as HIP is in device/hip/api.hpp.
#pragma once

#include "device/hip/api.hpp"

namespace mla::hip {

inline constexpr int kRocblasOutOfMemory = 5;
inline constexpr int kRocblasAsItIs = 111;
inline constexpr int kRocblasTransposed = 112;
inline constexpr int kRocblasFp16 = 150;
inline constexpr int kRocblasFp32 = 151;
inline constexpr int kRocblasBf16 = 168;
inline constexpr int kRocblasNoAtomics = 0;
inline constexpr int kRocblasStandardAlgorithm = 0;

// Each matrix is an address, a type, and the strides of its columns and of the batch.
#define MLA_ROCBLAS_FUNCTIONS(X)                                                                           \
  X(rocblas_initialize, void())                                                                            \
  X(rocblas_create_handle, Status(Handle*))                                                                \
  X(rocblas_set_atomics_mode, Status(Handle, int))                                                         \
  X(rocblas_set_stream, Status(Handle, Handle))                                                            \
  X(rocblas_set_workspace, Status(Handle, void*, size_t))                                                  \
  X(rocblas_status_to_string, const char*(Status))                                                         \
  X(rocblas_gemm_strided_batched_ex,                                                                       \
    Status(Handle, int, int, int, int, int, const void*, const void*, int, int, int64_t, const void*, int, \
           int, int64_t, const void*, const void*, int, int, int64_t, void*, int, int, int64_t, int, int,  \
           int, int32_t, uint32_t))

}  // namespace mla::hip
