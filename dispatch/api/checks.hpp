// What the host can check of a call without reading device memory. Each rejects with the field's name.
#pragma once

#include <algorithm>

#include "base/error.hpp"
#include "mla/kernel.h"
#include "spec/geometry.hpp"

namespace mla::api {

template <typename Struct>
void check_spare(const char* name, const Struct& given) {
  uint64_t bits = 0;
  for (const auto word : given.spare) bits |= static_cast<uint64_t>(word);
  if (bits != 0)
    fail(MLA_ERROR_UNSUPPORTED,
         "{} sets a field that this release lacks; start it from zeros, or upgrade libmla", name);
}

// Kernels move rows in pieces of this size.
inline constexpr int64_t kVectorBytes = 16;

// One dimension of an array of rows.
struct Axis {
  const char* stride_name;
  int64_t stride_bytes;
  int64_t count;
};

void check_pointer(const char* name, const void* pointer, int64_t alignment);
void check_index_pointer(const char* name, const void* pointer, int32_t type);

// Rows must be aligned and must not overlap. An axis of one row may have any aligned stride.
void check_rows(const char* name, const void* data, int64_t row_bytes, int64_t alignment, Axis first,
                Axis second = {"", 0, 1}, Axis third = {"", 0, 1});

// [tokens, heads, dim]
void check_heads(const char* name, const mla_rows& rows, int64_t tokens, int heads, int64_t dim,
                 int value_bytes = 2);

// Where a format's scales follow the rows of each page, the strides must leave them their place.
void check_scale_plane(const char* name, int kv_format, const mla_pages& rows, int64_t page_size,
                       int64_t pages);

// K and, for GQA, V of `tensors`, with their scales.
void check_cache(const mla_geometry& geometry, const mla_tensors& tensors, int64_t pages);

inline void check_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) reject("{} is {}; use {} to {}", name, value, least, most);
}

// Hints beyond the capacity are brought within it, since they may affect only the speed. It is inline because
// a look-up takes little longer than a call.
// A call would copy the step through memory, which stalls a look-up.
[[gnu::always_inline]] inline mla_step checked_step(mla_step step) {
  check_spare("step", step);
  check_range("batch", step.batch, 0, kMaxBatch);
  if (step.batch == 0) return step;
  check_range("q_len", step.q_len, 1, MLA_MAX_Q_LEN);
  check_range("kv_capacity", step.kv_capacity, 1, MLA_MAX_KV_LEN);
  check_range("max_kv_len", step.max_kv_len, 0, INT32_MAX);
  check_range("total_kv_len", step.total_kv_len, 0, INT64_MAX);
  step.max_kv_len = std::min(step.max_kv_len, step.kv_capacity);
  step.total_kv_len = std::min(step.total_kv_len, int64_t{step.batch} * step.kv_capacity);
  return step;
}

void check_sequences(const mla_config& config, const mla_sequences& sequences);
void check_workspace(const mla_config& config, const mla_workspace& workspace, mla_workspace_size needed);
void check_output(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors);
void check_tensors(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors);

}  // namespace mla::api
