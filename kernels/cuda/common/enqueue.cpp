#include "kernels/cuda/common/enqueue.hpp"

#include "device/cuda_check.hpp"
#include "kernels/common/split_counts.hpp"

namespace mla::fused {

void allow_shared_memory(const void* function, int64_t bytes) {
  check_cuda(
      cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
      "loading a kernel");
}

Guess guess_for(const mla_config& config, int even_splits, const mla_sequences& sequences) {
  if (even_splits == 0) return {};
  const int longest = longest_expected(config.step);
  const int visible = visible_tokens(config, longest);
  const int pages = ceil_div(config.step.kv_capacity, config.geometry.page_size);
  return {Divisor::of(even_splits), longest - visible, visible / even_splits,
          static_cast<int32_t>(std::min<int64_t>(sequences.table_width, pages))};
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
