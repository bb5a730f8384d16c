#include "runtime_double.hpp"

#include <cublas_v2.h>
#include <cuda.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/shared_library.hpp"

namespace mla::test {

CudaDouble& cuda_double() {
  static CudaDouble state;
  return state;
}

namespace {

constexpr size_t kSharedWithoutAsking = 48 << 10;
std::map<const void*, size_t> allowed_shared_bytes;  // of each loaded kernel
bool gemm_has_workspace = false;

// The status of all three libraries: 0 is success, and 1 an error.
template <typename Status>
Status verdict(std::initializer_list<std::pair<bool, const char*>> rules) {
  for (const auto& [holds, rule] : rules) {
    if (holds) continue;
    if (cuda_double().objection.empty()) cuda_double().objection = rule;
    return static_cast<Status>(1);
  }
  return static_cast<Status>(0);
}

bool is_aligned(const void* address, size_t bytes) { return std::bit_cast<size_t>(address) % bytes == 0; }

bool lies_in(const void* region, size_t region_bytes, const void* address, size_t bytes) {
  const size_t offset = std::bit_cast<size_t>(address) - std::bit_cast<size_t>(region);
  return offset <= region_bytes && bytes <= region_bytes - offset;
}

bool in_scratch(const void* address, size_t bytes) {
  const mla_workspace& workspace = cuda_double().workspace;
  return lies_in(workspace.scratch, workspace.scratch_bytes, address, bytes);
}

cudaError_t launch(dim3 grid, dim3 block, size_t shared_bytes, size_t allowed_bytes) {
  ++cuda_double().launches;
  const size_t threads = size_t{block.x} * block.y * block.z;
  return verdict<cudaError_t>(
      {{grid.x >= 1 && grid.x <= INT32_MAX, "a grid is 1 to 2^31 - 1 blocks wide"},
       {grid.y >= 1 && grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535, "its other sides are 1 to 65535"},
       {threads >= 1 && threads <= 1024, "a block has 1 to 1024 threads"},
       {shared_bytes <= allowed_bytes, "a launch takes more shared memory than its kernel asked for"}});
}

CUresult encode_tiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill /*fill*/) {
  bool sides_fit = rank >= 1 && rank <= 5;
  bool strides_fit = true;
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    sides_fit = sides_fit && sizes[axis] >= 1 && sizes[axis] <= cuuint64_t{1} << 32 && box[axis] >= 1 &&
                box[axis] <= 256 && steps[axis] >= 1 && steps[axis] <= 8;
    if (axis > 0) strides_fit = strides_fit && strides[axis - 1] % 16 == 0 && strides[axis - 1] >> 40 == 0;
  }
  const bool in_words = type == CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const cuuint32_t row_bytes = box[0] * (in_words ? 4 : 1);
  return verdict<CUresult>(
      {{(in_words || type == CU_TENSOR_MAP_DATA_TYPE_UINT8) && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE,
        "the double knows only plain maps of bytes or words"},
       {cuda_double().card.arch >= 90, "tensor maps need sm_90"},
       {is_aligned(map, 64) && is_aligned(address, 16), "a map is aligned to 64 bytes, and its tensor to 16"},
       {sides_fit, "a side of the tensor, of its box or of a step is out of range"},
       {strides_fit, "a stride is a multiple of 16 below 2^40"},
       {row_bytes % 16 == 0 && (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= 16U << swizzle),
        "a box's row is a multiple of 16 bytes, within the swizzle's span"}});
}

cublasStatus_t create_handle(cublasHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
const char* status_text(cublasStatus_t /*status*/) { return "refused"; }

cublasStatus_t set_stream(cublasHandle_t /*handle*/, cudaStream_t /*stream*/) {
  gemm_has_workspace = false;  // It goes back to cuBLAS's own pool, which allocates.
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_workspace(cublasHandle_t /*handle*/, void* address, size_t bytes) {
  gemm_has_workspace = true;
  return verdict<cublasStatus_t>({{is_aligned(address, 256), "cuBLAS's workspace is aligned to 256 bytes"},
                                  {in_scratch(address, bytes), "cuBLAS's workspace is outside the scratch"}});
}

cublasStatus_t multiply(cublasHandle_t /*handle*/, cublasOperation_t a_operation,
                        cublasOperation_t b_operation, int m, int n, int k, const void* /*alpha*/,
                        const void* a, cudaDataType a_type, int lda, int64_t a_stride, const void* b,
                        cudaDataType b_type, int ldb, int64_t b_stride, const void* /*beta*/, void* c,
                        cudaDataType c_type, int ldc, int64_t c_stride, int count,
                        cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const auto fits = [&](const void* address, size_t value_bytes, int rows, int columns, bool transposed,
                        int64_t leading, int64_t stride) {
    if (transposed) std::swap(rows, columns);
    const int64_t span = (columns - 1) * leading + rows;
    return leading >= rows && stride >= span && is_aligned(address, 16) &&
           in_scratch(address, value_bytes * ((count - 1) * stride + span));
  };
  return verdict<cublasStatus_t>(
      {{gemm_has_workspace, "the workspace must be set after the stream"},
       {a_type == b_type && (a_type == CUDA_R_16BF || a_type == CUDA_R_16F) && c_type == CUDA_R_32F &&
            compute == CUBLAS_COMPUTE_32F,
        "the double knows only products of 16-bit types in fp32"},
       {m > 0 && n > 0 && k > 0 && count > 0, "a product is empty"},
       {std::max({int64_t{2} * lda, int64_t{2} * ldb, int64_t{4} * ldc}) <= INT32_MAX,
        "the bytes of a leading dimension overflow in cuBLAS 12.6 to 13.1"},
       {fits(a, 2, m, k, a_operation != CUBLAS_OP_N, lda, a_stride) &&
            fits(b, 2, k, n, b_operation != CUBLAS_OP_N, ldb, b_stride) &&
            fits(c, 4, m, n, false, ldc, c_stride),
        "a matrix overlaps itself, is misaligned or is outside the scratch"}});
}

}  // namespace

// The linker chooses these names.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

cudaError_t __wrap_cudaGetDevice(int* index) {
  *index = cuda_double().card.index;
  return cudaSuccess;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*index*/) {
  *value = cuda_double().card.arch / 10;
  return verdict<cudaError_t>(
      {{attribute == cudaDevAttrComputeCapabilityMajor, "the double knows one property"}});
}

cudaError_t __wrap_cudaGetLastError() {
  return cuda_double().objection.empty() ? cudaSuccess : cudaErrorInvalidValue;
}

const char* __wrap_cudaGetErrorString(cudaError_t /*code*/) { return cuda_double().objection.c_str(); }

cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* function) {
  allowed_shared_bytes.emplace(function, kSharedWithoutAsking);
  return cudaSuccess;
}

cudaError_t __wrap_cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int bytes) {
  allowed_shared_bytes[function] = bytes;
  return verdict<cudaError_t>(
      {{attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, "the double knows one attribute"},
       {bytes >= 0 && bytes <= cuda_double().card.shared_bytes, "the card has less shared memory"}});
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                       void** /*arguments*/) {
  const auto allowed = allowed_shared_bytes.find(function);
  const auto status = verdict<cudaError_t>(
      {{allowed != allowed_shared_bytes.end(), "a kernel would be loaded during a graph's capture"},
       {config->numAttrs == 0 || cuda_double().card.arch >= 90, "dependent launches need sm_90"}});
  if (status != cudaSuccess) return status;
  return launch(config->gridDim, config->blockDim, config->dynamicSmemBytes, allowed->second);
}

// The first half of <<< >>>, which leaves out the second unless this returns 0.
unsigned __wrap___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* /*stream*/) {
  launch(grid, block, shared_bytes, kSharedWithoutAsking);
  return 1;
}

cudaError_t __wrap_cudaMemsetAsync(void* address, int /*value*/, size_t bytes, cudaStream_t /*stream*/) {
  const mla_workspace& workspace = cuda_double().workspace;
  return verdict<cudaError_t>(
      {{lies_in(workspace.state, workspace.state_bytes, address, bytes), "a fill is outside the state"}});
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace mla::test

// In place of base/shared_library.cpp, which the linker then leaves out.
mla::SharedLibrary::SharedLibrary(std::initializer_list<std::string> /*names*/) {}

void* mla::SharedLibrary::symbol(const char* name) const {
  using namespace test;
  static const std::map<std::string, void*> functions{
      {"cuTensorMapEncodeTiled", reinterpret_cast<void*>(encode_tiled)},
      {"cublasCreate_v2", reinterpret_cast<void*>(create_handle)},
      {"cublasGetStatusString", reinterpret_cast<void*>(status_text)},
      {"cublasSetStream_v2", reinterpret_cast<void*>(set_stream)},
      {"cublasSetWorkspace_v2", reinterpret_cast<void*>(set_workspace)},
      {"cublasGemmStridedBatchedEx", reinterpret_cast<void*>(multiply)}};
  return functions.at(name);
}
