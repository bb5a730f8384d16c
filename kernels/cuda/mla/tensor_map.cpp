#include "kernels/cuda/mla/tensor_map.hpp"

#include <array>
#include <numeric>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "device/cuda_check.hpp"
#include "spec/formats.hpp"

namespace mla::fused::latent {
namespace {

auto* encoder() {
  static auto* const encode =
      SharedLibrary{"libcuda.so.1"}.function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  return encode;
}

}  // namespace

int box_tokens_for(int page_size) {
  const int tokens = std::gcd(page_size, 64);
  return tokens >= 8 ? tokens : 0;
}

void load_tensor_map_encoder() { encoder(); }

CUtensorMap map_cache(const mla_config& config, const mla_pages& cache, int box_tokens, int box_row_bytes) {
  const Format format = format_of(config.geometry.kv_format);
  const auto swizzle = box_row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : box_row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : box_row_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                             : CU_TENSOR_MAP_SWIZZLE_NONE;
  // A box is at most 256 elements wide, so whole rows are counted in words.
  const bool in_words = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE;
  const int element_bytes = in_words ? 4 : 1;
  const auto type = in_words ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  constexpr cuuint64_t kAnyPageCount = cuuint64_t{1} << 31;  // Page ids are the caller's to get right.
  const std::array<cuuint64_t, 3> sizes{
      static_cast<cuuint64_t>(format.row_bytes(config.geometry.qk_dim) / element_bytes),
      static_cast<cuuint64_t>(config.geometry.page_size), kAnyPageCount};
  const std::array<cuuint64_t, 2> strides{static_cast<cuuint64_t>(cache.token_stride_bytes),
                                          static_cast<cuuint64_t>(cache.page_stride_bytes)};
  const std::array<cuuint32_t, 3> box{static_cast<cuuint32_t>(box_row_bytes / element_bytes),
                                      static_cast<cuuint32_t>(box_tokens), 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  CUtensorMap map{};
  const auto encode = [&] {
    return encoder()(&map, type, sizes.size(), const_cast<void*>(cache.data), sizes.data(), strides.data(),
                     box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = encode();
  if (result == CUDA_ERROR_INVALID_CONTEXT) {  // A thread's first CUDA call has no context yet.
    check_cuda(cudaSetDevice(config.device.index), "selecting the GPU");
    result = encode();
  }
  if (result != CUDA_SUCCESS) {
    fail(MLA_ERROR_DEVICE, "TMA refuses a cache with strides of {} and {} bytes (driver error {})",
         cache.page_stride_bytes, cache.token_stride_bytes, static_cast<int>(result));
  }
  return map;
}

}  // namespace mla::fused::latent
