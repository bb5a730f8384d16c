// Reads what few layers have: sinks, masks other than a window, a Q in fp8 and the like. Even where they are
// off, testing for them adds 0.4 us to a call, so the usual layers have kernels whose arguments are Plain.
#pragma once

#include "kernels/cuda/common/schedule.hpp"

namespace mla::fused {

template <typename Args>
__device__ __forceinline__ const float* sinks_of(const Args& args) {
  return kIsPlain<Args> ? nullptr : args.tensors.sinks;
}

template <typename Args>
__device__ __forceinline__ bool has_fp8_query(const Args& args) {
  return !kIsPlain<Args> && args.extras.q_is_fp8;
}

// `usual` is the kernel's own, which only a layer with extras may be below.
template <typename Args>
__device__ __forceinline__ int qk_dim_of(const Args& args, int usual) {
  return kIsPlain<Args> ? usual : args.extras.qk_dim;
}

template <typename Args>
__device__ __forceinline__ int v_dim_of(const Args& args, int usual) {
  return kIsPlain<Args> ? usual : args.extras.v_dim;
}

// The end may be negative.
template <typename Args>
__device__ __forceinline__ Seen seen_by(const Args& args, const Sequence& sequence, int query) {
  if constexpr (kIsPlain<Args>) return Masking::in_window(sequence, query, args.window);
  return args.extras.masking.of_query(args.sequences, sequence, query);
}

}  // namespace mla::fused
