#include <cfloat>
#include <cub/block/block_reduce.cuh>

#include "device/cuda_check.hpp"
#include "kernels/cuda/bmm/stages.hpp"
#include "kernels/cuda/common/ptx/numbers.cuh"

namespace mla::cublas {
namespace {

constexpr int kThreads = 256;

__device__ uint4 decode_eight(const Pass& pass, const CacheSide& side, Slot slot, int kv_head, int column) {
  const int format = pass.geometry.kv_format;
  const uint8_t* row = side.codes_at(slot, kv_head);
  if (format_of(format).key_bits == 16) return *reinterpret_cast<const uint4*>(row + 2 * column);
  float values[8];
  if (format == MLA_KV_FP8) {
    const uint64_t bytes = *reinterpret_cast<const uint64_t*>(row + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = Fp8::decode(static_cast<uint8_t>(bytes >> (8 * i)));
  } else {
    const uint8_t* scales = side.scales_at(slot, kv_head);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = decode_value(MLA_KV_MXFP4, row, scales, column + i);
  }
  return ptx::pack_eight(pass.geometry.q_dtype == MLA_DTYPE_BF16, values);
}

// A warp copies one row of Q or of the cache.
__global__ void gather_rows(const Pass pass) {
  const mla_geometry& geometry = pass.geometry;
  const int64_t item = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / 32;
  const int64_t key = item - pass.matrices() * pass.rows;
  if (key < 0) {
    const PassRow row(pass, static_cast<int>(item));
    for (int column = threadIdx.x % 32 * 8; column < geometry.qk_dim; column += 256) {
      const uint16_t* source = query_address(pass.tensors, geometry.v_dim, row.token(), row.head, column);
      *reinterpret_cast<uint4*>(pass.queries + item * geometry.qk_dim + column) =
          row.exists() ? *reinterpret_cast<const uint4*>(source) : uint4{};
    }
  } else if (key < int64_t{pass.matrices()} * pass.tokens) {
    const int matrix = static_cast<int>(key / pass.tokens);
    const Sequence sequence = pass.sequence_of(matrix);
    const int token = static_cast<int>(key % pass.tokens);
    const bool seen = mask_of(geometry, pass.sequences, sequence).of_any().holds(token);
    const Slot slot = seen ? find_slot(pass.sequences, geometry.page_size, sequence.index, token) : Slot{};
    const auto copy = [&](const CacheSide& side, uint16_t* rows) {
      for (int column = threadIdx.x % 32 * 8; column < side.format.dim; column += 256) {
        *reinterpret_cast<uint4*>(rows + key * side.format.dim + column) =
            seen ? decode_eight(pass, side, slot, matrix % geometry.kv_heads, column) : uint4{};
      }
    };
    copy(cache_side(geometry, pass.tensors, Side::kKey), pass.keys);
    copy(cache_side(geometry, pass.tensors, Side::kValue), pass.values);
  }
}

__device__ int scale_index(const Pass& pass, const PassRow& row) {
  return pass.geometry.head_scales != 0 ? row.head / group_size(pass.geometry) : 0;
}

// A block takes one row of scores.
__global__ void softmax_rows(const Pass pass) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage reduce_memory;
  __shared__ float row_peak;
  const PassRow row(pass, blockIdx.x);
  const Seen seen =
      row.exists() ? mask_of(pass.geometry, pass.sequences, row.sequence).of_query(row.query) : Seen{};
  const float scale =
      pass.tensors.sm_scale * cache_scale(pass.geometry.kv_format, pass.tensors, scale_index(pass, row));
  const float cap = pass.geometry.soft_cap;
  const int64_t offset = int64_t{blockIdx.x} * pass.tokens;
  const auto score = [&](int token) {
    const float scaled = __fmul_rn(pass.scores[offset + token], scale);
    return cap == 0 ? scaled : cap * tanhf(scaled / cap);
  };

  float peak = -FLT_MAX;
#pragma unroll 4
  for (int token = seen.begin + threadIdx.x; token < seen.end; token += kThreads)
    peak = fmaxf(peak, score(token));
  peak = Reduce(reduce_memory).Reduce(peak, [](float a, float b) { return fmaxf(a, b); });
  if (threadIdx.x == 0) row_peak = peak;
  __syncthreads();

  float total = 0;
#pragma unroll 4
  for (int token = threadIdx.x; token < pass.tokens; token += kThreads) {
    const float weight = seen.holds(token) ? __expf(score(token) - row_peak) : 0;
    total += weight;
    pass.weights[offset + token] =
        ptx::pack_pair(pass.geometry.q_dtype == MLA_DTYPE_BF16, weight * kPeakWeight, 0);
  }
  total = Reduce(reduce_memory).Sum(total);
  if (threadIdx.x != 0) return;
  const float sink =
      pass.geometry.sinks != 0 && total > 0 ? __expf(pass.tensors.sinks[row.head] - row_peak) : 0;
  pass.norms[blockIdx.x] = (total + sink) * kPeakWeight;
  if (row.exists() && pass.tensors.lse != nullptr) {
    pass.tensors.lse[row.token() * pass.geometry.heads + row.head] = row_peak + logf(total);
  }
}

__global__ void scatter_rows(const Pass pass) {
  const PassRow row(pass, blockIdx.x);
  if (!row.exists()) return;
  const float total = pass.norms[blockIdx.x];
  const float scale =
      total == 0 ? 0 : value_scale(pass.geometry, pass.tensors, scale_index(pass, row)) / total;
  const float* sums = pass.sums + int64_t{blockIdx.x} * pass.geometry.v_dim;
  uint16_t* out = row_address(pass.tensors.out, row.token(), row.head);
  for (int column = threadIdx.x; column < pass.geometry.v_dim; column += kThreads) {
    out[column] = encode_half(pass.geometry.q_dtype, sums[column] * scale);
  }
}

void enqueue(void (*kernel)(Pass), int64_t blocks, const Pass& pass, void* stream) {
  kernel<<<static_cast<unsigned>(blocks), kThreads, 0, static_cast<cudaStream_t>(stream)>>>(pass);
  check_cuda(cudaGetLastError(), "launching a stage of bmm");
}

}  // namespace

void Stages::load() {
  cudaFuncAttributes attributes{};
  for (const auto kernel : {gather_rows, softmax_rows, scatter_rows}) {
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a stage of bmm");
  }
}

void Stages::gather(const Pass& pass) const {
  enqueue(gather_rows, ceil_div<int64_t>(int64_t{pass.matrices()} * (pass.rows + pass.tokens), kThreads / 32),
          pass, stream);
}

void Stages::softmax(const Pass& pass) const {
  enqueue(softmax_rows, pass.matrices() * pass.rows, pass, stream);
}

void Stages::scatter(const Pass& pass) const {
  enqueue(scatter_rows, pass.matrices() * pass.rows, pass, stream);
}

}  // namespace mla::cublas
