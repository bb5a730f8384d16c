/* What an engine calls: create a handle once per geometry, plan once per step, run once per layer.
 *
 * No function prints, throws or exits. One that fails has written none of its results, and mla_last_error()
 * says why. Tables and handles never change, so any number of threads may share them.
 *
 * A program built against this header works with every later libmla.so.2: functions are only added, and
 * structs grow past their struct_size or into their spare room. */
#ifndef MLA_DISPATCH_H
#define MLA_DISPATCH_H

#include "mla/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Rises with each addition. A library serves a program if its own is at least this. */
#define MLA_API_VERSION 5

MLA_EXPORT int32_t mla_api_version(void);
MLA_EXPORT const char* mla_release(void); /* like "0.1.0" */

/* The geometry's fields and the cache formats that this library knows, and its headers' text, as JSON. */
MLA_EXPORT const char* mla_spec(void);

/* The message of this thread's latest failure. It holds until the next. */
MLA_EXPORT const char* mla_last_error(void);

/* ---- Routes ---- */

typedef enum mla_match {
  MLA_MATCH_MEASURED = 0, /* this very shape was timed */
  MLA_MATCH_NEAREST = 1,  /* a neighbouring shape was */
  MLA_MATCH_FALLBACK = 2  /* the table did not decide */
} mla_match;

/* Its pointers live as long as the table or handle that it came from. */
typedef struct mla_route {
  const char* kernel; /* NULL for an empty batch, and where mla_table_find finds nothing */
  const char* reason;
  int32_t match; /* mla_match */
  int32_t param_count;
  const void* params; /* read them with mla_route_param */
} mla_route;

/* Parameters are in the order of their names. */
MLA_EXPORT mla_status mla_route_param(const mla_route* route, int32_t index, const char** name,
                                      int32_t* value);

/* ---- Tables, as `mla-tune export --format json` writes them ---- */

typedef struct mla_table mla_table;

MLA_EXPORT mla_status mla_table_load(const char* path, mla_table** table);
MLA_EXPORT mla_status mla_table_parse(const char* text, size_t bytes, mla_table** table);
MLA_EXPORT void mla_table_destroy(mla_table* table); /* handles made from it stay valid */

/* What the table says, without a device. It ignores step->kv_capacity. */
MLA_EXPORT mla_status mla_table_find(const mla_table* table, const mla_geometry* geometry,
                                     const mla_step* step, mla_route* route);

/* ---- Plugins ---- */

/* Lets the handles that are created from now on use a plugin's kernels where their table routes to them.
 * `path` is a shared library on kernel.h, or a .ptx file on device_kernel.h. Its code runs in this process,
 * and stays. */
MLA_EXPORT mla_status mla_load_plugin(const char* path);

/* ---- Handles ---- */

typedef struct mla_attention mla_attention;

/* A step that the table does not decide is MLA_ERROR_NO_ROUTE instead of a fallback. */
#define MLA_STRICT 1u
/* A sequence's bits do not depend on its batch mates. One candidate serves every step, whatever the table. */
#define MLA_BATCH_INVARIANT 2u

/* A table that was timed in another mode is a miss. */
typedef enum mla_mode { MLA_MODE_ANY = 0, MLA_MODE_GRAPH = 1, MLA_MODE_COLD = 2 } mla_mode;

/* Zero it, then set struct_size. */
typedef struct mla_attention_options {
  size_t struct_size;
  int32_t backend; /* mla_backend */
  int32_t device_index;
  const mla_table* table; /* NULL takes the one built in for the device, if any */
  uint32_t flags;
  int32_t mode; /* mla_mode */
} mla_attention_options;

/* Loads every kernel that the handle may use, so call it outside graph capture. */
MLA_EXPORT mla_status mla_attention_create(const mla_geometry* geometry, const mla_attention_options* options,
                                           mla_attention** attention);
MLA_EXPORT void mla_attention_destroy(mla_attention* attention);

/* Enough for every step whose batch, q_len and kv_capacity are within `limits`, whatever its hints. */
MLA_EXPORT mla_status mla_worst_workspace(const mla_attention* attention, const mla_step* limits,
                                          mla_workspace_size* size);

/* ---- Steps ---- */

/* It may be copied, needs no clean-up, and is valid as long as its handle. */
typedef struct mla_step_plan {
  mla_route route;
  mla_workspace_size workspace; /* what this step needs */
  uint64_t opaque[122];
} mla_step_plan;

/* Fills in the plan that mla_plan would, and enqueues nothing: for its route and its workspace. */
MLA_EXPORT mla_status mla_choose(const mla_attention* attention, const mla_step* step, mla_step_plan* plan);

/* The table's own route for the step, also where this library cannot run it and mla_choose gives another: for
 * a caller that has kernels of its own. `build` is the hash that the kernel was timed under. */
MLA_EXPORT mla_status mla_first_choice(const mla_attention* attention, const mla_step* step, mla_route* route,
                                       const char** build);

/* Chooses the kernel and enqueues the set-up of workspace->state. Call it for each step, or capture it in the
 * graph with the runs, so that the work stays balanced. `stream` is a cudaStream_t, and the CPU ignores it.
 * A sparse layer's plan depends on the step alone, so it serves any lists, and `sequences` may be NULL. */
MLA_EXPORT mla_status mla_plan(const mla_attention* attention, const mla_step* step,
                               const mla_sequences* sequences, const mla_workspace* workspace, void* stream,
                               mla_step_plan* plan);

/* Enqueues one layer: no allocation, synchronisation or file access. The state must be that of the latest
 * mla_plan on this workspace. Lengths and pages are read as they are when it runs, and must be within the
 * step's bounds. The addresses and strides of Q, the cache and the output are multiples of 16. What is in
 * device memory is not checked, but for the token lists on the CPU. */
MLA_EXPORT mla_status mla_run(const mla_step_plan* plan, const mla_sequences* sequences,
                              const mla_tensors* tensors, const mla_workspace* workspace, void* stream);

/* ---- Context parallelism ---- */

/* Zero it, then set struct_size. Every pointer is device memory, and every array is contiguous. */
typedef struct mla_merge_args {
  size_t struct_size;
  int32_t backend; /* mla_backend; the CPU or HIP */
  int32_t device_index;
  int32_t dtype; /* mla_dtype of `outs` and `out`: bf16 or fp16 */
  int32_t ranks;
  int32_t heads;
  int32_t v_dim;
  int64_t tokens;
  const void* outs;   /* [ranks, tokens, heads, v_dim] */
  const float* lses;  /* [ranks, tokens, heads] */
  const float* sinks; /* [heads], or NULL */
  void* out;          /* [tokens, heads, v_dim] */
  float* lse;         /* [tokens, heads], or NULL */
} mla_merge_args;

/* Weighs the ranks' outputs by their log-sum-exp, and then applies the sinks. A rank whose lse is -inf is not
 * read. */
MLA_EXPORT mla_status mla_merge(const mla_merge_args* args, void* stream);

#ifdef __cplusplus
}
#endif

#endif
