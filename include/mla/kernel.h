/* What a kernel offers, whether it is built in or comes from a plugin. */
#ifndef MLA_KERNEL_H
#define MLA_KERNEL_H

#include "mla/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MLA_KERNEL_ABI_VERSION 2
#define MLA_MAX_PARAMS 12
#define MLA_PARAM_FREE (-1)

/* The kernel's work is sized by kv_capacity and not by the lengths, so it is never routed for any length. */
#define MLA_KERNEL_SIZED_BY_CAPACITY 1u
/* Its run is right even if the lengths have changed since its plan. Otherwise mla_run plans again. */
#define MLA_KERNEL_OUTLIVES_PLAN 2u
/* Its run clears the rows from the last sequence's up to tensors->rows. Otherwise mla_run does. */
#define MLA_KERNEL_CLEARS_PADDING 4u

typedef struct mla_device_info {
  int32_t backend;      /* mla_backend */
  int32_t index;        /* among that backend's devices */
  int32_t arch;         /* CUDA: 10 x major + minor */
  int32_t units;        /* SMs, CUs or threads */
  int64_t shared_bytes; /* the most shared memory that one block may have */
  int64_t cache_bytes;  /* the last-level cache */
  int64_t spare[4];
} mla_device_info;

typedef struct mla_param {
  const char* name;
  const char* help;
  int32_t min; /* at least 0 */
  int32_t max;
} mla_param;

/* One candidate applied to one step. */
typedef struct mla_config {
  mla_device_info device;
  mla_geometry geometry;
  mla_step step;
  int32_t params[MLA_MAX_PARAMS]; /* in the order of mla_kernel.params */
} mla_config;

/* A function that does not return MLA_OK says why here. */
typedef struct mla_reason {
  char text[256];
} mla_reason;

typedef void (*mla_candidate_sink)(void* context, const int32_t* params);

/* Only `supports` and `run` are required, and `candidates` where there are parameters. */
typedef struct mla_kernel {
  uint32_t abi_version; /* MLA_KERNEL_ABI_VERSION */
  uint32_t flags;
  const char* name;        /* starts with the family */
  const char* source_hash; /* a plugin leaves it NULL: its file is hashed */
  int32_t backend;         /* mla_backend */
  int32_t precision;       /* mla_precision: the gate that it must pass */
  const mla_param* params;
  int32_t param_count;

  /* Whether the kernel can run on this device at all. */
  mla_status (*available)(const mla_device_info* device, mla_reason* reason);

  /* Offers the parameter sets worth trying, likeliest first. Each of config->params is MLA_PARAM_FREE or a
   * value that the user pinned. Repeated and unsupported offers are dropped. */
  void (*candidates)(const mla_config* config, int32_t exhaustive, mla_candidate_sink sink, void* context);

  mla_status (*supports)(const mla_config* config, mla_reason* reason);
  mla_workspace_size (*workspace_size)(const mla_config* config);

  /* Loads code and libraries. Called before the first plan on a device, never during graph capture. */
  mla_status (*prepare)(const mla_device_info* device, mla_reason* reason);

  /* Plan and run only enqueue work on `stream`: no allocation and no synchronisation. */
  mla_status (*plan)(const mla_config* config, const mla_sequences* sequences, const mla_workspace* workspace,
                     void* stream, mla_reason* reason);
  mla_status (*run)(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                    const mla_workspace* workspace, void* stream, mla_reason* reason);

  /* What it computes, as words: ops, cache formats, types of Q and optional fields, as in
   * "mla bf16 fp8 q_bf16 window". It is never asked about a problem that needs another word, so it can ignore
   * fields that are added later. NULL means MLA_BASIC_FEATURES. `supports` may refuse more. */
  const char* features;
  const void* spare[8];
} mla_kernel;

/* A plugin is a shared library that exports this: its kernel at `index`, or NULL past the last. */
MLA_EXPORT const mla_kernel* mla_plugin_kernel(int32_t index);

#ifdef __cplusplus
}
#endif

#endif
