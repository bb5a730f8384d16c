/* A plugin whose plan copies the first sequence's length, and whose run reports that copy as a log-sum-exp.
 */
#include "mla/kernel.h"

static mla_status supports(const mla_config* config, mla_reason* reason) {
  (void)config, (void)reason;
  return MLA_OK;
}

static mla_workspace_size workspace_size(const mla_config* config) {
  (void)config;
  return (mla_workspace_size){sizeof(int32_t), 0};
}

static mla_status plan(const mla_config* config, const mla_sequences* sequences,
                       const mla_workspace* workspace, void* stream, mla_reason* reason) {
  (void)config, (void)stream, (void)reason;
  *(int32_t*)workspace->state = sequences->kv_lens[0];
  return MLA_OK;
}

static mla_status run(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                      const mla_workspace* workspace, void* stream, mla_reason* reason) {
  (void)config, (void)sequences, (void)stream, (void)reason;
  tensors->lse[0] = (float)*(const int32_t*)workspace->state;
  return MLA_OK;
}

const mla_kernel* mla_plugin_kernel(int32_t index) {
  static const mla_kernel kernel = {.abi_version = MLA_KERNEL_ABI_VERSION,
                                    .name = "planning_cpu",
                                    .backend = MLA_BACKEND_CPU,
                                    .supports = supports,
                                    .workspace_size = workspace_size,
                                    .plan = plan,
                                    .run = run};
  return index == 0 ? &kernel : NULL;
}
