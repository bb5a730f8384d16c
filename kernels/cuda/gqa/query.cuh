// A compute warp's eight rows of Q, in registers. Four lanes share a row.
#pragma once

#include "kernels/cuda/gqa/shape.cuh"

namespace mla::gqa {

template <typename S>
class Query {
  using Keys = typename S::Cache::Keys;
  static constexpr int kRuns = S::kQkDim / 32;

 public:
  // Returns what the row's scores must be multiplied by. Past its `columns` it is zeros.
  __device__ float load(const typename S::Args& args, const uint16_t* row, int columns) {
    const float own_scale = fused::query_scale_of(args);
    if (fused::has_fp8_query(args)) {
      uint2 codes[kRuns] = {};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if (32 * run < columns)
          codes[run] = Keys::read_codes(reinterpret_cast<const uint8_t*>(row) + 32 * run, threadIdx.x % 4);
      }
#pragma unroll
      for (int run = 0; run < kRuns; ++run) set(run, fused::widen_query_codes(codes[run]));
    } else {
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        set(run, 32 * run < columns ? Keys::read_query(row + 32 * run, threadIdx.x % 4) : uint4{});
    }
#pragma unroll
    for (auto& run : words_) Keys::arrange_query(run);
    return !S::Cache::kComputesInBf16 && args.q_is_bf16 ? own_scale * convert_to_fp16() : own_scale;
  }

  // Adds the product of 16 tokens' columns from 16 x step on.
  __device__ void multiply(float (&scores)[4], const ptx::Fragment& keys, int step) const {
    ptx::multiply_8_columns<S::Cache::kType>(scores, keys, words_[step / 2][step % 2 * 2],
                                             words_[step / 2][step % 2 * 2 + 1]);
  }

 private:
  __device__ void set(int run, uint4 part) {
    words_[run][0] = part.x;
    words_[run][1] = part.y;
    words_[run][2] = part.z;
    words_[run][3] = part.w;
  }

  // fp16 has little range, so the row's largest value is first put near the top of it.
  __device__ float convert_to_fp16() {
    uint32_t pair = 0;
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) pair = __vmaxu2(pair, words_[i / 4][i % 4] & 0x7FFF7FFF);
    uint32_t largest = max(pair >> 16, pair & 0xFFFF);
#pragma unroll
    for (int lanes = 1; lanes < 4; lanes *= 2)
      largest = max(largest, __shfl_xor_sync(ptx::kAllLanes, largest, lanes));
    const int exponent = ptx::exponent_to_reach(14, true, largest);
    const float scale = power_of_two(exponent);
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) {
      const float2 values = ptx::unpack_pair(true, words_[i / 4][i % 4]);
      words_[i / 4][i % 4] = ptx::pack_pair(false, values.x * scale, values.y * scale);
    }
    return power_of_two(-exponent);
  }

  uint32_t words_[kRuns][4];
};

}  // namespace mla::gqa
