#pragma once

#include "kernels/common/launch_shape.hpp"
#include "kernels/cuda/common/partial_store.hpp"

namespace mla::fused {

// Also loads the kernel, which must not happen during a graph's capture.
void allow_shared_memory(const void* function, int64_t bytes);

inline Schedule schedule_of(Segment* plan, const LaunchShape& shape, int row_tiles, int starting_lanes) {
  return {plan, Divisor::of(row_tiles), shape.plan_entries,
          shape.even_splits > 0 ? Divisor::of(shape.even_splits) : Divisor{}, starting_lanes * row_tiles};
}

// Sets what the MLA and the GQA kernel's arguments both have.
template <typename Args>
void describe_call(Args& args, const mla_config& config, const PartialStore& store, int stages,
                   const mla_sequences& sequences, const mla_tensors& tensors) {
  const mla_geometry& geometry = config.geometry;
  args.sequences = sequences;
  args.tensors = tensors;
  args.partials = store.partials();
  args.page_size = Divisor::of(geometry.page_size);
  args.heads = Divisor::of(geometry.heads);
  args.batch = config.step.batch;
  args.q_len = config.step.q_len;
  args.window = geometry.window;
  args.soft_cap = geometry.soft_cap;
  args.extras = {Masking(geometry), geometry.qk_dim, geometry.v_dim,
                 geometry.q_dtype == MLA_DTYPE_FP8 ? 1 : 0, geometry.head_scales};
  args.q_is_bf16 = output_dtype(geometry) == MLA_DTYPE_BF16 ? 1 : 0;
  args.kv_format = geometry.kv_format;
  args.stages = stages;
}

// `early` lets the launch overlap the previous kernel's end; the kernel must call follow_previous_kernel().
// That pays only after a kernel that lets it, as ours do. After any other it costs 0.35 us.
// `in_pairs` makes clusters of two CTAs.
void enqueue(const void* function, int ctas, int threads, int shared_bytes, bool early, void* arguments,
             void* stream, bool in_pairs = false);

}  // namespace mla::fused
