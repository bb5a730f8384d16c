// The example kernel behind a host half of its own, as a whole plugin.
#include "../../../examples/entries/device_only.cu"

constexpr int kSplits = 4;

static mla_status supports(const mla_config* config, mla_reason*) {
  return config->geometry.kv_format == MLA_KV_BF16 && config->step.q_len == 1 ? MLA_OK
                                                                              : MLA_ERROR_UNSUPPORTED;
}

static mla_workspace_size workspace_size(const mla_config* config) {
  return {0, sizeof(float) * config->step.batch * config->geometry.heads * kSplits * (kVDim + 1)};
}

static mla_status run(const mla_config* given, const mla_sequences* sequences, const mla_tensors* tensors,
                      const mla_workspace* workspace, void* stream, mla_reason*) {
  mla_config config = *given;
  config.params[0] = kSplits;
  const unsigned blocks = config.step.batch * config.geometry.heads / kHeadsPerBlock;
  auto* partials = static_cast<float*>(workspace->scratch);
  const auto queue = static_cast<cudaStream_t>(stream);
  mla_attend<<<dim3(blocks, kSplits), kHeadsPerBlock * kLanes, 0, queue>>>(config, *sequences, *tensors,
                                                                           partials);
  mla_merge<<<blocks, kHeadsPerBlock * kLanes, 0, queue>>>(config, *sequences, *tensors, partials);
  return cudaGetLastError() == cudaSuccess ? MLA_OK : MLA_ERROR_DEVICE;
}

const mla_kernel* mla_plugin_kernel(int32_t index) {
  static const mla_kernel kernel{.abi_version = MLA_KERNEL_ABI_VERSION,
                                 .name = "with_host_code",
                                 .backend = MLA_BACKEND_CUDA,
                                 .supports = supports,
                                 .workspace_size = workspace_size,
                                 .run = run};
  return index == 0 ? &kernel : nullptr;
}
