#include <cstdint>

#include "device/cuda_check.hpp"
#include "pointer_chase.hpp"

namespace mla::test {
namespace {

constexpr size_t kStepWords = 128;  // beyond what one miss fetches

__global__ void follow(uint32_t* zeros, size_t words) {
  size_t index = 0;
  while (index < words) index += kStepWords + __ldcg(zeros + index);
  if (index % kStepWords != 0) *zeros = 0;  // The loads must seem to matter.
}

}  // namespace

void chase(void* zeros, size_t bytes, bool pin, void* stream) {
  cudaLaunchAttribute window{.id = cudaLaunchAttributeAccessPolicyWindow};
  window.val.accessPolicyWindow = {.base_ptr = zeros,
                                   .num_bytes = bytes,
                                   .hitRatio = 1,
                                   .hitProp = cudaAccessPropertyPersisting,
                                   .missProp = cudaAccessPropertyNormal};
  const cudaLaunchConfig_t config{.gridDim = dim3(1),
                                  .blockDim = dim3(1),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = &window,
                                  .numAttrs = pin ? 1U : 0U};
  check_cuda(cudaLaunchKernelEx(&config, follow, static_cast<uint32_t*>(zeros), bytes / sizeof(uint32_t)),
             "launching the chase");
}

}  // namespace mla::test
