/* Turns bf16 or fp16 rows into a quantised format, in a dense tensor or a paged cache. Values round to
 * nearest, ties to even, and saturate. Every backend gives the same bits. */
#ifndef MLA_QUANTISE_H
#define MLA_QUANTISE_H

#include "mla/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MLA_QUANTISE_SCRATCH_BYTES 2048

/* As find_scale for fp8_dsv32 or fp8_indexer: the scales are not raised to powers of two. */
#define MLA_UNROUNDED_SCALES 2

/* Slot s is row s % page_size of page s / page_size. */
typedef struct mla_slots {
  void* data;
  int64_t page_stride_bytes;
  int64_t token_stride_bytes;
} mla_slots;

/* Zero it, then set struct_size. Every pointer is device memory. The addresses and strides of `source` and
 * `codes` are multiples of 16. */
typedef struct mla_quantise_args {
  size_t struct_size;
  int32_t backend; /* mla_backend */
  int32_t device_index;
  int32_t source_dtype; /* mla_dtype */
  int32_t kv_format;    /* fp8, fp8_fnuz, mxfp4 or a packed format */

  const void* source; /* [rows, dim] */
  int64_t source_stride_bytes;
  int64_t rows;
  int32_t dim; /* a multiple of 32 */

  int32_t page_size;        /* 0: the destination has no pages, and only its token strides count */
  int64_t slot_count;       /* how many rows the destination holds */
  const void* slot_mapping; /* [rows]; a row whose slot is outside the destination, like -1, is skipped.
                               NULL puts row i in slot i */
  int32_t slot_type;        /* mla_index_type */

  /* For fp8 and fp8_fnuz. 0 reads *scale. 1 writes it: the largest finite magnitude among the rows that are
   * not skipped, over 448 (fnuz: 240); or 1 if all are zero. */
  int32_t find_scale;
  float* scale;
  void* scratch; /* with find_scale: MLA_QUANTISE_SCRATCH_BYTES, aligned to 16, that may hold anything */

  mla_slots codes;        /* of a packed format: its pages, as mla_pages describes them */
  mla_slots block_scales; /* mxfp4 only: a byte per 32 values */
} mla_quantise_args;

/* Only enqueues work on `stream`, so a graph may capture it. mla_last_error() explains a failure. */
MLA_EXPORT mla_status mla_quantise(const mla_quantise_args* args, void* stream);

/* New tokens for a GQA cache. Zero it, then set struct_size. Every pointer is device memory. The addresses
 * and strides of all but the scales are multiples of 16. */
typedef struct mla_append_args {
  size_t struct_size;
  int32_t backend; /* mla_backend */
  int32_t device_index;
  int32_t source_dtype; /* mla_dtype */
  int32_t kv_format;    /* MLA_KV_INT4_FP8, MLA_KV_FP8 or MLA_KV_FP8_FNUZ */

  int32_t kv_heads;
  int32_t qk_dim; /* both multiples of 32 */
  int32_t v_dim;
  int32_t page_size;

  int64_t tokens;
  mla_rows new_k; /* [tokens, kv_heads, qk_dim]; only read */
  mla_rows new_v;

  int64_t slot_count;       /* pages x page_size */
  const void* slot_mapping; /* [tokens], as in mla_quantise_args */
  int32_t slot_type;        /* mla_index_type */

  /* The cache as mla_tensors describes it. It is written, and so are the scales of int4_fp8: a row's largest
   * finite magnitude over 7 for K and over 448 for V, or 1 if that is 0. A NaN in K makes its row's scale
   * NaN. The scales of the fp8 formats are read. */
  mla_pages k;
  mla_pages v;
  mla_pages k_scale;
  mla_pages v_scale;
} mla_append_args;

/* Quantises K and V of each token into its slot, in one launch that a graph may capture. */
MLA_EXPORT mla_status mla_append(const mla_append_args* args, void* stream);

#ifdef __cplusplus
}
#endif

#endif
