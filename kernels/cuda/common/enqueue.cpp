#include "kernels/cuda/common/enqueue.hpp"

#include "device/cuda_check.hpp"

namespace mla::fused {

void allow_shared_memory(const void* function, int64_t bytes) {
  check_cuda(
      cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
      "loading a kernel");
}

void enqueue(const void* function, int ctas, int threads, int shared_bytes, bool early, void* arguments,
             void* stream) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(ctas),
                                  .blockDim = dim3(threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = &attribute,
                                  .numAttrs = early ? 1U : 0U};
  check_cuda(cudaLaunchKernelExC(&config, function, &arguments), "launching the attention kernel");
}

}  // namespace mla::fused
