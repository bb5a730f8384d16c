// A CTA's first microsecond. On a small batch it is a fifth of the call, so what can be is done while the
// kernel before is still running, and the reads that would follow one another are started together.
#pragma once

#include "kernels/cuda/common/plan_check.cuh"
#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"

namespace mla::fused {

// Each first use of a line of the arguments is a miss in the constant cache. Lines that hold only spare room
// are left out.
template <int FirstByte, typename Args>
__device__ __forceinline__ void warm_arguments(const Args& args) {
  constexpr int kLineBytes = 64;
  constexpr int kLineWords = kLineBytes / 4;
  constexpr int kSpareByte = offsetof(Args, tensors) + offsetof(mla_tensors, spare) - FirstByte;
  constexpr int kLinesBefore = (kSpareByte + kLineBytes - 1) / kLineBytes;
  constexpr int kSpareLines = (kSpareByte + sizeof(mla_tensors::spare)) / kLineBytes - kLinesBefore;
  constexpr int kLines = (sizeof(Args) - FirstByte) / kLineBytes - kSpareLines;
  const auto* words = reinterpret_cast<const int*>(&args) + FirstByte / 4;
  const auto line = [&](int used) {
    return words + (used + (used < kLinesBefore ? 0 : kSpareLines)) * kLineWords;
  };
  int folded = *line(threadIdx.x / 32 % kLines);  // The warps' misses overlap.
#pragma unroll
  for (int used = 0; used < kLines; ++used) folded ^= line(used)[kLineWords - 1];
  ptx::keep_value(folded, args.stages < 0);
}

// The page table's entry for the token that is likely `offset` into this CTA's first segment; or, where
// that may not exist, another word that is safe to read.
template <typename Args>
__device__ __forceinline__ const uint32_t* guessed_entry(const Args& args, int offset) {
  const Guess& guess = args.guess;
  const mla_sequences& sequences = args.sequences;
  const int sequence = guess.splits.quotient(cta_lane(args));
  const int split = cta_lane(args) - sequence * guess.splits.value;
  const int page = args.page_size.quotient(guess.begin + split * guess.split_tokens + offset);
  if (guess.splits.value == 0 || sequences.kv_indptr != nullptr || page >= guess.pages)
    return reinterpret_cast<const uint32_t*>(args.schedule.plan + cta_lane(args));
  return static_cast<const uint32_t*>(
      index_address(sequences.page_ids, sequences.page_id_type, sequence * sequences.table_width + page));
}

}  // namespace mla::fused
