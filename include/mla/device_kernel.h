/* A CUDA kernel without host code, which NVRTC can compile and which can be shipped as PTX. It defines
 *
 *   MLA_DEVICE_KERNEL = {MLA_KERNEL_ABI_VERSION, "name", ...};
 *   extern "C" __global__ void mla_attend(mla_config, mla_sequences, mla_tensors, float* partials);
 *   extern "C" __global__ void mla_merge(mla_config, mla_sequences, mla_tensors, float* partials);
 *
 * blockIdx.x is (sequence x q_len + query) x groups + group, with groups = ceil(heads / heads_per_block).
 * With max_splits above 1, the kernel has the parameter `splits`, which is config.params[0] and the gridDim.y
 * of mla_attend; mla_merge then follows with a gridDim.y of 1, and `partials` has room for v_dim + 1 floats
 * for each query, head and split. Otherwise mla_merge is not needed. */
#ifndef MLA_DEVICE_KERNEL_H
#define MLA_DEVICE_KERNEL_H

#include "mla/kernel.h"

/* What a kernel handles beyond MLA with one new token. */
#define MLA_HANDLES_DRAFTS 1u /* q_len above 1 */
#define MLA_HANDLES_WINDOW 2u
#define MLA_HANDLES_SOFT_CAP 4u
#define MLA_HANDLES_GQA 8u
#define MLA_HANDLES_EITHER_Q_DTYPE 16u /* otherwise only the format's default */

typedef struct mla_device_kernel {
  uint32_t abi_version;
  char name[64];
  int32_t precision;   /* mla_precision */
  uint32_t kv_formats; /* 1 << mla_kv_format for each */
  uint32_t handles;
  int32_t qk_dim; /* 0 for any */
  int32_t v_dim;  /* 0 for any */
  int32_t threads;
  int32_t shared_bytes; /* dynamic, for mla_attend */
  int32_t heads_per_block;
  int32_t max_splits;
  int32_t spare[8];
} mla_device_kernel;

#define MLA_DEVICE_KERNEL __device__ mla_device_kernel mla_description

#endif
