#include <cfloat>

#include "device/cuda_check.hpp"
#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/common/ranks.hpp"
#include "kernels/formats/format.hpp"

namespace mla::gpu_ranks {
namespace {

constexpr int kThreads = 256;

// A thread for each `Width` values of a row.
template <int Width>
__global__ void __launch_bounds__(kThreads) merge_ranks(const mla_merge_args job) {
  const int64_t rows = job.tokens * job.heads;
  const int row_items = job.v_dim / Width;
  const bool bf16 = job.dtype == MLA_DTYPE_BF16;
  for (int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x; item < rows * row_items;
       item += int64_t{gridDim.x} * kThreads) {
    const int64_t row = item / row_items;
    float peak = -FLT_MAX;
    float total = 0;
    float sums[8] = {};
#pragma unroll 4
    for (int rank = 0; rank < job.ranks; ++rank) {
      const float lse = job.lses[rank * rows + row];
      const uint16_t* part =
          static_cast<const uint16_t*>(job.outs) + (rank * rows * row_items + item) * Width;
      float values[8];
      ptx::unpack_eight(bf16, Width == 8 ? *reinterpret_cast<const uint4*>(part) : uint4{*part}, values);
      const float rescale = __expf(peak - fmaxf(peak, lse));
      peak = fmaxf(peak, lse);
      const float weight = __expf(lse - peak);
      total = total * rescale + weight;
      // A rank that saw nothing may hold anything.
#pragma unroll
      for (int i = 0; i < Width; ++i)
        sums[i] = sums[i] * rescale + (lse == -INFINITY ? 0 : weight * values[i]);
    }
    const float sink = job.sinks == nullptr ? 0 : __expf(job.sinks[row % job.heads] - peak);
    const float scale = total == 0 ? 0 : 1 / (total + sink);
#pragma unroll
    for (float& sum : sums) sum *= scale;
    const uint4 packed = ptx::pack_eight(bf16, sums);
    if constexpr (Width == 8) {
      static_cast<uint4*>(job.out)[item] = packed;
    } else {
      static_cast<uint16_t*>(job.out)[item] = packed.x;
    }
    if (job.lse != nullptr && item == row * row_items) job.lse[row] = peak + logf(total);
  }
}

}  // namespace

void enqueue_merge(const mla_merge_args& args, void* stream) {
  if (args.tokens == 0) return;
  const auto addresses = reinterpret_cast<uintptr_t>(args.outs) | reinterpret_cast<uintptr_t>(args.out);
  const bool in_vectors = args.v_dim % 8 == 0 && addresses % sizeof(uint4) == 0;
  const int64_t items = args.tokens * args.heads * (in_vectors ? args.v_dim / 8 : args.v_dim);
  const auto ctas = static_cast<int>(lesser<int64_t>(ceil_div<int64_t>(items, kThreads), 1 << 16));
  (in_vectors ? merge_ranks<8>
              : merge_ranks<1>)<<<ctas, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(args);
  check_cuda(cudaGetLastError(), "merging ranks");
}

}  // namespace mla::gpu_ranks
