#include "kernels/cuda/bmm/gemm.hpp"

#include <cublas_v2.h>

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "device/cuda_check.hpp"

namespace mla::cublas {
namespace {

// The header overloads this name in C++, so its type cannot be taken with decltype.
using StridedGemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                   const void*, const void*, cudaDataType, int, int64_t, const void*,
                                   cudaDataType, int, int64_t, const void*, void*, cudaDataType, int, int64_t,
                                   int, cublasComputeType_t, cublasGemmAlgo_t);

mla_status error_of(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_ALLOC_FAILED:
      return MLA_ERROR_OUT_OF_MEMORY;
    case CUBLAS_STATUS_NOT_SUPPORTED:
    case CUBLAS_STATUS_ARCH_MISMATCH:
      return MLA_ERROR_UNSUPPORTED;
    default:
      return MLA_ERROR_DEVICE;
  }
}

struct Library {
  std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  SharedLibrary file{name, MLA_CUDA_LIBRARY_DIR "/" + name};
  decltype(cublasCreate_v2)* create = file.function<decltype(cublasCreate_v2)>("cublasCreate_v2");
  decltype(cublasSetStream_v2)* set_stream =
      file.function<decltype(cublasSetStream_v2)>("cublasSetStream_v2");
  decltype(cublasSetWorkspace_v2)* set_workspace =
      file.function<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2");
  decltype(cublasGetStatusString)* describe =
      file.function<decltype(cublasGetStatusString)>("cublasGetStatusString");
  StridedGemm* gemm = file.function<StridedGemm>("cublasGemmStridedBatchedEx");

  std::mutex mutex;  // A handle holds the stream and the workspace of the call in progress.
  std::map<int, cublasHandle_t> handles;

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail(error_of(status), "cuBLAS: {}", describe(status));
  }
};

Library& library() {
  static Library loaded;
  return loaded;
}

}  // namespace

void load_library() { library(); }

void create_handle(int device_index) {
  Library& cublas = library();
  const std::scoped_lock lock(cublas.mutex);
  if (cublas.handles.contains(device_index)) return;
  cublasHandle_t handle = nullptr;
  cublas.check(cublas.create(&handle));
  cublas.handles[device_index] = handle;
}

void enqueue_gemm(int device_index, const Gemm& gemm, void* workspace, void* stream) {
  Library& cublas = library();
  const std::scoped_lock lock(cublas.mutex);
  cublasHandle_t handle = cublas.handles.at(device_index);
  cublas.check(cublas.set_stream(handle, static_cast<cudaStream_t>(stream)));
  cublas.check(cublas.set_workspace(handle, workspace, kGemmWorkspaceBytes));
  const cudaDataType type = gemm.dtype == MLA_DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
  const float one = 1;
  const float zero = 0;
  // cuBLAS is column-major, so it is asked for the transpose: result' = b' a'.
  cublas.check(cublas.gemm(handle, gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, gemm.n, gemm.m,
                           gemm.k, &one, gemm.b, type, gemm.b_row_stride, gemm.b_matrix_stride, gemm.a, type,
                           gemm.k, int64_t{gemm.m} * gemm.k, &zero, gemm.result, CUDA_R_32F, gemm.n,
                           int64_t{gemm.m} * gemm.n, gemm.count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace mla::cublas
