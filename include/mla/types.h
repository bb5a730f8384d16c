/* The vocabulary shared by kernels (kernel.h) and engines (dispatch.h). Plain C; sizes and strides are in
 * bytes. Enumerations are stored as int32_t, and their values never change.
 *
 * Start every struct from zeros, as an initialiser does. `spare` is room for later fields, whose zero will
 * mean what happens today. So sizes never change, and a field that a library does not know is refused. */
#ifndef MLA_TYPES_H
#define MLA_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define MLA_EXPORT __attribute__((visibility("default")))

typedef enum mla_status {
  MLA_OK = 0,
  MLA_ERROR_INVALID_ARGUMENT = 1,
  MLA_ERROR_UNSUPPORTED = 2,
  MLA_ERROR_OUT_OF_MEMORY = 3,
  MLA_ERROR_DEVICE = 4,
  MLA_ERROR_IO = 5,
  MLA_ERROR_NO_ROUTE = 6, /* strict mode only */
  MLA_ERROR_INTERNAL = 7
} mla_status;

typedef enum mla_backend { MLA_BACKEND_CPU = 0, MLA_BACKEND_CUDA = 1, MLA_BACKEND_HIP = 2 } mla_backend;
typedef enum mla_op { MLA_OP_MLA = 0, MLA_OP_GQA = 1, MLA_OP_INDEXER = 2 } mla_op;
typedef enum mla_dtype { MLA_DTYPE_BF16 = 0, MLA_DTYPE_FP16 = 1, MLA_DTYPE_FP8 = 2 } mla_dtype;
typedef enum mla_index_type { MLA_INDEX_INT32 = 0, MLA_INDEX_INT64 = 1 } mla_index_type;
typedef enum mla_precision { MLA_PRECISION_EXACT = 0, MLA_PRECISION_FAST = 1 } mla_precision;

typedef enum mla_kv_format {
  MLA_KV_BF16 = 0,
  MLA_KV_FP16 = 1,
  MLA_KV_FP8 = 2,
  MLA_KV_FP8_FNUZ = 3,
  MLA_KV_MXFP4 = 4,
  MLA_KV_INT4_FP8 = 5,
  MLA_KV_FP8_DSV32 = 6,
  MLA_KV_FP8_DSV4 = 7,
  MLA_KV_FP8_INDEXER = 8
} mla_kv_format;

/* What stays the same for every call of a layer. With `topk`, `compress` or a packed format (fp8_dsv32,
 * fp8_dsv4) the layer is sparse: it reads the slots that mla_tensors.lists names, and no mla_sequences. The
 * lists alone then decide the result, and `topk`, `compress` and `window` say how long they usually are.
 * With `index_block` the lists name blocks of the sequence, which is read through mla_sequences as usual.
 * An indexer reads mla_sequences too, and chooses `topk` of its keys, one for every `compress` tokens. */
typedef struct mla_geometry {
  int32_t op; /* mla_op */
  int32_t heads;
  int32_t kv_heads;
  int32_t qk_dim;
  int32_t v_dim;
  int32_t q_dtype;   /* mla_dtype; also the output's type, which for fp8 is bf16 */
  int32_t kv_format; /* mla_kv_format */
  int32_t page_size;
  int32_t window;      /* 0 is off */
  float soft_cap;      /* 0 is off */
  int32_t precision;   /* mla_precision */
  int32_t chunk;       /* 0 is off */
  int32_t topk;        /* entries that a query token reads; 0 is all */
  int32_t compress;    /* a second cache has an entry for this many tokens; 0 is none */
  int32_t sinks;       /* 1 if mla_tensors.sinks is given */
  int32_t non_causal;  /* 1 if every new token sees its whole sequence */
  int32_t head_scales; /* 1 if k_scale and v_scale of an fp8 cache have a float for each KV head */
  int32_t index_block; /* tokens in a listed block; 0 is off */
  int32_t index_lists; /* of a query token: 1, or one for each KV head. 0 means 1 */
  int32_t cp_size;     /* ranks that share each sequence; 0 means 1 */
  int32_t cp_rank;
  int32_t cp_interleave; /* tokens in a row that a rank holds; 0 means 1 */
  int32_t spare[10];
} mla_geometry;

/* The geometries that a kernel serves unless it names others; see mla_kernel.features. */
#define MLA_BASIC_FEATURES "mla gqa q_bf16 q_fp16 bf16 fp16 fp8 fp8_fnuz mxfp4 int4_fp8 window soft_cap"

#define MLA_ANY_LENGTH 0
#define MLA_MAX_Q_LEN 16
#define MLA_BASIC_Q_LEN 8 /* More new tokens go only to a kernel with the feature q_len_16. */
#define MLA_MAX_KV_LEN (1 << 30)

/* What the host knows of one decode step. */
typedef struct mla_step {
  int32_t batch;
  int32_t q_len;        /* no sequence has more new tokens */
  int32_t kv_capacity;  /* no sequence is longer */
  int32_t max_kv_len;   /* hint, or MLA_ANY_LENGTH; affects speed only */
  int64_t total_kv_len; /* hint, or MLA_ANY_LENGTH; affects speed only */
  int32_t spare[4];
} mla_step;

/* Where each sequence's tokens are. Every pointer is device memory.
 * Sequence i's pages start at page_ids[kv_indptr[i]], or at page_ids[i * table_width] without kv_indptr. */
typedef struct mla_sequences {
  const int32_t* qo_indptr;   /* [batch + 1]; NULL gives every sequence q_len new tokens */
  const int32_t* kv_lens;     /* [batch], new tokens included; NULL with kv_indptr means whole pages */
  const void* page_ids;       /* a block table, or kv_indices; may be NULL if it has no entries */
  const void* kv_indptr;      /* [batch + 1], or NULL */
  int64_t table_width;        /* entries from one row of a block table to the next */
  int32_t page_id_type;       /* mla_index_type */
  int32_t kv_indptr_type;     /* mla_index_type */
  const int32_t* global_lens; /* [batch], with cp_size: of all ranks together, where kv_lens is this one's */
  uint64_t spare[3];
} mla_sequences;

/* [tokens, heads, dim] with a contiguous last dimension. */
typedef struct mla_rows {
  void* data;
  int64_t token_stride_bytes;
  int64_t head_stride_bytes;
} mla_rows;

/* [pages, page_size, kv_heads, dim] with a contiguous last dimension. A packed format's pages hold its scales
 * too: a row of fp8_dsv32 has 656 bytes, a page of fp8_dsv4 has rows of 576 and then 8 bytes for each, and a
 * page of fp8_indexer has rows of 128 and then a float for each. */
typedef struct mla_pages {
  const void* data;
  int64_t page_stride_bytes;
  int64_t token_stride_bytes;
  int64_t head_stride_bytes;
} mla_pages;

/* What each of a step's batch x q_len query tokens reads of a cache. Slot s is row s % page_size of page
 * s / page_size. -1 is skipped wherever it stands, and a slot that is listed twice counts twice.
 * Lists of blocks have a row for each row of Q, and no `lens` or `slot_count`. */
typedef struct mla_lists {
  const int32_t* indices; /* [tokens, width]; may be NULL if the width is 0 */
  const int32_t* lens;    /* [tokens], from 0 to width: later entries are not read. NULL means width */
  int64_t token_stride_bytes;
  int32_t width;
  int32_t slot_count; /* of the cache: pages x page_size */
} mla_lists;

/* One layer's operands. Every pointer is device memory. */
typedef struct mla_tensors {
  mla_rows q;        /* qk_dim columns, or the first v_dim when q_rope is given */
  mla_rows q_rope;   /* the remaining columns of a split Q; data is NULL for a joined one */
  mla_pages k;       /* for MLA, its first v_dim columns are also V */
  mla_pages v;       /* GQA only */
  mla_pages k_scale; /* fp8: one float. mxfp4: a byte per 32 values. int4_fp8: a float per token and head */
  mla_pages v_scale; /* GQA only */
  mla_rows out;
  float* lse; /* [tokens, heads], base e; may be NULL */
  float sm_scale;
  int32_t
      rows; /* tokens that `out` and `lse` hold, or 0; those past the last sequence's get zeros and -inf */
  const float* sinks;    /* [heads]; a row's output is multiplied by sigmoid(lse - sink), and lse stays */
  mla_lists lists;       /* of `k`, in a sparse layer or with index_block */
  mla_lists lists2;      /* with `compress`, as are the next three: of the second cache */
  mla_pages k2;          /* in the format of `k` */
  const float* k2_scale; /* fp8 only */
  int64_t page_size2;
  const float* q_scale;      /* one float, for an fp8 Q */
  int64_t list_stride_bytes; /* with index_lists: from one KV head's list to the next */
  /* An indexer has these instead of the scales, `out` and `lse`. Either output may be NULL. */
  const float* weights; /* [tokens, heads] */
  int32_t* positions;   /* [tokens, topk]: the chosen keys in any order, and then -1 */
  int32_t* slots;       /* the same keys as page x page_size + offset */
  uint64_t spare[4];
} mla_tensors;

/* One per stream. Both parts are device memory, aligned to 256 bytes. */
typedef struct mla_workspace {
  void* state; /* set up by plan, restored by each run */
  size_t state_bytes;
  void* scratch; /* may hold anything between calls */
  size_t scratch_bytes;
} mla_workspace;

typedef struct mla_workspace_size {
  size_t state_bytes;
  size_t scratch_bytes;
} mla_workspace_size;

#endif
