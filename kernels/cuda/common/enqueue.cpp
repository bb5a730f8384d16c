#include "kernels/cuda/common/enqueue.hpp"

#include <array>

#include "device/cuda_check.hpp"

namespace mla::fused {

void allow_shared_memory(const void* function, int64_t bytes) {
  check_cuda(
      cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
      "loading a kernel");
}

void enqueue(const void* function, int ctas, int threads, int shared_bytes, bool early, void* arguments,
             void* stream, bool in_pairs) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (early) {
    attributes.at(count++) = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                              .val = {.programmaticStreamSerializationAllowed = 1}};
  }
  if (in_pairs)
    attributes.at(count++) = {.id = cudaLaunchAttributeClusterDimension, .val = {.clusterDim = {2, 1, 1}}};
  const cudaLaunchConfig_t config{.gridDim = dim3(ctas),
                                  .blockDim = dim3(threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check_cuda(cudaLaunchKernelExC(&config, function, &arguments), "launching the attention kernel");
}

}  // namespace mla::fused
