// Where a row's result goes: to the output, or among its sequence's partial results.
#pragma once

#include "kernels/cuda/common/partial_coding.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/common/rendezvous.cuh"

namespace mla::fused {

inline constexpr float kLog2e = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

// A packet is eight columns in 16 bits each.
inline constexpr int kUnitPackets = kPanelColumns / 8;

struct OutputRow {
  uint4* packets;
  float* lse;
  int head;

  template <typename Args>
  __device__ OutputRow(const Args& args, int q_begin, int row) {
    const QueryRow place = query_row(args, row);
    const int64_t token = q_begin + place.query;
    packets = reinterpret_cast<uint4*>(row_address(args.tensors.out, token, place.head));
    lse = args.tensors.lse == nullptr ? nullptr : args.tensors.lse + token * args.heads.value + place.head;
    head = place.head;
  }

  // What the row's sink adds to a total of weights that were taken against `reference`.
  template <typename Args>
  __device__ float sink_weight(const Args& args, float reference) const {
    if (sinks_of(args) == nullptr) return -0.0F;  // which the compiler need not add
    return ptx::fast_exp2(args.tensors.sinks[head] * kLog2e - reference);
  }

  __device__ void set_lse(float base_2) const {
    if (lse != nullptr) *lse = base_2 * kLn2;
  }
};

// The partial results of one row tile of a sequence, both as [unit][split], so that a slice is contiguous.
struct PartialResults {
  uint4* packets;
  uint32_t* lses;

  template <typename Args>
  __device__ PartialResults(const Args& args, int first_slot, int splits) {
    const int64_t first_unit =
        first_tile_slot(args, first_slot, splits) * (args.partials.rows * args.partials.panels);
    packets = args.partials.packets + first_unit * kUnitPackets;
    lses = args.partials.lses + first_unit;
  }
};

// Transposes between a packet's words and the lanes: bit `word_step` of a word's index changes places with
// bit `partner` of the lane.
__device__ __forceinline__ void exchange_words(uint32_t (&words)[4], int word_step, int partner) {
  const bool upper = (threadIdx.x & partner) != 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if ((i & word_step) != 0) continue;
    const uint32_t received =
        __shfl_xor_sync(ptx::kAllLanes, upper ? words[i] : words[i + word_step], partner);
    words[i] = upper ? received : words[i];
    words[i + word_step] = upper ? words[i + word_step] : received;
  }
}

}  // namespace mla::fused
