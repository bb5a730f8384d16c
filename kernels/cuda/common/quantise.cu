// A thread takes a chunk: 8 values for fp8 and int4, and a block of 32 for mxfp4. To find a scale in two
// passes, each CTA of the first leaves its own maximum, and each CTA of the second reduces them all. So
// nothing needs clearing and there are no atomics.
#include <cuda_fp8.h>

#include <algorithm>

#include "device/cuda_check.hpp"
#include "kernels/cpu/quantise/rows.hpp"
#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/common/quantise.hpp"

namespace mla::gpu_quantise {
namespace {

constexpr int kChunkValues = 8;
constexpr int kThreads = 256;
constexpr int kOneBlockThreads = 1024;
constexpr int kMostCtas = MLA_QUANTISE_SCRATCH_BYTES / sizeof(uint32_t);
constexpr int64_t kOneBlockChunks = 4 * kOneBlockThreads;

struct Chunk {
  const uint16_t* source;  // null if it is skipped
  uint8_t* codes;
};

struct QueryChunks {
  mla_geometry geometry;
  mla_tensors tensors;
  const int32_t* token_count;  // null if there are `most_tokens`
  int64_t most_tokens;
  uint8_t* codes;

  MLA_PORTABLE int64_t count_for(int64_t tokens) const {
    return tokens * geometry.heads * (geometry.qk_dim / kChunkValues);
  }
  __device__ int64_t count() const { return count_for(token_count == nullptr ? most_tokens : *token_count); }
  __device__ int dtype() const { return geometry.q_dtype; }
  __device__ int kv_format() const { return MLA_KV_FP8; }

  __device__ Chunk at(int64_t index) const {
    const int per_row = geometry.qk_dim / kChunkValues;
    const int64_t row = index / per_row;
    const int64_t token = row / geometry.heads;
    return {query_address(tensors, geometry.v_dim, token, static_cast<int>(row - token * geometry.heads),
                          static_cast<int>(index - row * per_row) * kChunkValues),
            codes + index * kChunkValues};
  }
};

struct RowChunks {
  mla_quantise_args args;

  MLA_PORTABLE int64_t count() const { return args.rows * (args.dim / kChunkValues); }
  __device__ int dtype() const { return args.source_dtype; }
  __device__ int kv_format() const { return args.kv_format; }

  __device__ Chunk at(int64_t index) const {
    const int per_row = args.dim / kChunkValues;
    const int64_t row = index / per_row;
    const int64_t column = (index - row * per_row) * kChunkValues;
    const int64_t slot = slot_of_row(args, row);
    if (slot < 0) return {};
    return {source_row(args, row) + column, destination_row(args.codes, args.page_size, slot) + column};
  }
};

__device__ int64_t first_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ int64_t index_step() { return int64_t{gridDim.x} * blockDim.x; }

__device__ __forceinline__ void read_chunk(int dtype, const uint16_t* source, float* values) {
  const uint4 loaded = *reinterpret_cast<const uint4*>(source);
  const uint32_t pairs[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) {
    const auto code = static_cast<uint16_t>(pairs[i / 2] >> (i % 2 * 16));
    values[i] = dtype == MLA_DTYPE_BF16 ? Bf16::decode(code) : __half2float(__ushort_as_half(code));
  }
}

__device__ __forceinline__ uint32_t encode_pair(int kv_format, float low, float high) {
  if (kv_format == MLA_KV_FP8_FNUZ) return Fp8Fnuz::encode(low) | Fp8Fnuz::encode(high) << 8;
#if __CUDA_ARCH__ >= 890
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3);
#else
  return Fp8::encode(low) | Fp8::encode(high) << 8;
#endif
}

__device__ __forceinline__ void store_chunk(int codec, const float* values, float scale, uint8_t* codes) {
  if (codec == MLA_KV_INT4_FP8) {
    const auto pair = [&](int i) {
      return uint32_t{Int4::encode_pair(values[i] / scale, values[i + 1] / scale)};
    };
    *reinterpret_cast<uint32_t*>(codes) = pair(0) | pair(2) << 8 | pair(4) << 16 | pair(6) << 24;
    return;
  }
  const auto pair = [&](int i) { return encode_pair(codec, values[i] / scale, values[i + 1] / scale); };
  *reinterpret_cast<uint2*>(codes) = {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// Every thread gets the result. Once per kernel, since nothing guards a second use of the shared memory.
__device__ uint32_t largest_in_cta(uint32_t own) {
  __shared__ uint32_t of_warp[32];
  const unsigned lane = threadIdx.x % 32;
  const uint32_t largest = __reduce_max_sync(~0U, own);
  if (lane == 0) of_warp[threadIdx.x / 32] = largest;
  __syncthreads();
  return __reduce_max_sync(~0U, lane < blockDim.x / 32 ? of_warp[lane] : 0U);
}

template <typename Chunks>
__device__ uint32_t largest_of_own_chunks(const Chunks& chunks) {
  uint32_t largest = 0;
  for (int64_t index = first_index(), count = chunks.count(); index < count; index += index_step()) {
    const Chunk chunk = chunks.at(index);
    if (chunk.source == nullptr) continue;
    float values[kChunkValues];
    read_chunk(chunks.dtype(), chunk.source, values);
#pragma unroll
    for (const float value : values) largest = greater(largest, finite_magnitude_bits(value));
  }
  return largest;
}

template <typename Chunks>
__device__ void encode_own_chunks(const Chunks& chunks, float scale) {
  for (int64_t index = first_index(), count = chunks.count(); index < count; index += index_step()) {
    const Chunk chunk = chunks.at(index);
    if (chunk.source == nullptr) continue;
    float values[kChunkValues];
    read_chunk(chunks.dtype(), chunk.source, values);
    store_chunk(chunks.kv_format(), values, scale, chunk.codes);
  }
}

template <typename Chunks>
__device__ void scale_and_encode(const Chunks& chunks, uint32_t own_largest, float* scale) {
  const float found = tensor_scale(chunks.kv_format(), float_of(largest_in_cta(own_largest)));
  if (first_index() == 0) *scale = found;
  encode_own_chunks(chunks, found);
}

template <typename Chunks>
__global__ void __launch_bounds__(kOneBlockThreads) find_and_encode(Chunks chunks, float* scale) {
  ptx::follow_previous_kernel();
  scale_and_encode(chunks, largest_of_own_chunks(chunks), scale);
}

template <typename Chunks>
__global__ void __launch_bounds__(kThreads) find_maxima(Chunks chunks, uint32_t* maxima) {
  ptx::follow_previous_kernel();
  const uint32_t largest = largest_in_cta(largest_of_own_chunks(chunks));
  if (threadIdx.x == 0) maxima[blockIdx.x] = largest;
}

template <typename Chunks>
__global__ void __launch_bounds__(kThreads) encode_by_maxima(Chunks chunks, uint32_t* maxima, float* scale) {
  ptx::follow_previous_kernel();
  uint32_t largest = 0;
  for (unsigned cta = threadIdx.x; cta < gridDim.x; cta += kThreads) largest = greater(largest, maxima[cta]);
  scale_and_encode(chunks, largest, scale);
}

__global__ void __launch_bounds__(kThreads) encode_by_scale(RowChunks chunks, float* scale) {
  ptx::follow_previous_kernel();
  encode_own_chunks(chunks, *scale);
}

__global__ void __launch_bounds__(kThreads) encode_mxfp4(mla_quantise_args args) {
  ptx::follow_previous_kernel();
  const int per_row = args.dim / kBlock;
  for (int64_t index = first_index(); index < args.rows * per_row; index += index_step()) {
    const int64_t row = index / per_row;
    const int64_t block = index - row * per_row;
    const int64_t slot = slot_of_row(args, row);
    if (slot < 0) continue;
    float values[kBlock];
#pragma unroll
    for (int i = 0; i < kBlock; i += kChunkValues)
      read_chunk(args.source_dtype, source_row(args, row) + block * kBlock + i, values + i);
    uint8_t nibbles[sizeof(uint4)];
    destination_row(args.block_scales, args.page_size, slot)[block] = Mxfp4::encode_block(values, nibbles);
    uint4 packed;
    memcpy(&packed, nibbles, sizeof packed);
    reinterpret_cast<uint4*>(destination_row(args.codes, args.page_size, slot))[block] = packed;
  }
}

// A warp takes a row, and so needs no barrier to agree on its scale.
__global__ void __launch_bounds__(kThreads) append_rows(mla_append_args args) {
  constexpr int kWarpValues = 32 * kChunkValues;
  ptx::follow_previous_kernel();
  const int first = static_cast<int>(threadIdx.x % 32) * kChunkValues;
  for (int64_t index = first_index() / 32; index < appended_rows(args); index += index_step() / 32) {
    const AppendedRow row = appended_row(args, index);
    if (row.source == nullptr) continue;
    const int codec = row.format.codec;
    float values[kChunkValues];
    float scale = 0;
    if (row.format.scaling == Scaling::kPerToken) {
      uint32_t largest = 0;
      for (int column = first; column < row.format.dim; column += kWarpValues) {
        read_chunk(args.source_dtype, row.source + column, values);
#pragma unroll
        for (const float value : values) largest = greater(largest, scale_setting_bits(codec, value));
      }
      scale = row_scale(codec, __reduce_max_sync(~0U, largest));
      if (first == 0) *row.scale = scale;
    } else {
      scale = *row.scale;
    }
    for (int column = first; column < row.format.dim; column += kWarpValues) {
      read_chunk(args.source_dtype, row.source + column, values);
      store_chunk(codec, values, scale, row.codes + format_of(codec).row_bytes(column));
    }
  }
}

// encode_packed_row() for a warp. The lanes of a group agree on its scale.
__global__ void __launch_bounds__(kThreads) pack_rows(mla_quantise_args args, mla_slots scale_slots) {
  ptx::follow_previous_kernel();
  const Packing packing = packing_of(args.kv_format);
  const PackedScales kind = packed_scales_of(args);
  for (int64_t row = first_index() / 32; row < args.rows; row += index_step() / 32) {
    const int64_t slot = slot_of_row(args, row);
    if (slot < 0) continue;
    uint8_t* codes = destination_row(args.codes, args.page_size, slot);
    uint8_t* scales = destination_row(scale_slots, args.page_size, slot);
    for (int first = 0; first < packing.dim; first += 32 * kChunkValues) {
      const int column = first + static_cast<int>(threadIdx.x % 32) * kChunkValues;
      float values[kChunkValues];
      read_chunk(args.source_dtype, source_row(args, row) + min(column, packing.dim - kChunkValues), values);
      uint32_t largest = 0;
#pragma unroll
      for (const float value : values) largest = greater(largest, finite_magnitude_bits(value));
      for (int lanes = 1; lanes < packing.group / kChunkValues; lanes *= 2)
        largest = greater(largest, __shfl_xor_sync(~0U, largest, lanes));
      if (column >= packing.dim) continue;

      if (const int in_tail = column - packing.scaled_values(); in_tail >= 0) {
        const auto pair = [&](int i) {
          return Bf16::encode(values[i]) | uint32_t{Bf16::encode(values[i + 1])} << 16;
        };
        *reinterpret_cast<uint4*>(codes + packing.tail_offset() + 2 * in_tail) = {pair(0), pair(2), pair(4),
                                                                                  pair(6)};
        if (args.kv_format == MLA_KV_FP8_DSV4 && in_tail == 0) scales[column / packing.group] = 0;
        continue;
      }
      const float scale = choose_packed_scale(args.kv_format, kind, float_of(largest));
#pragma unroll
      for (float& value : values) value = packed_quotient(args.kv_format, value, scale);
      store_chunk(MLA_KV_FP8, values, 1, codes + column);
      if (column % packing.group == 0)
        set_packed_scale(args.kv_format, scales, column / packing.group, scale);
    }
  }
}

bool launches_may_overlap() {
  int device = 0;
  int major = 0;
  check_cuda(cudaGetDevice(&device), "reading the current GPU");
  check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
             "reading the GPU's properties");
  return major >= 9;
}

template <typename... Args>
void launch(void (*kernel)(Args...), int ctas, int threads, void* stream, Args... args) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(ctas);
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = &attribute;
  config.numAttrs = launches_may_overlap() ? 1 : 0;
  check_cuda(cudaLaunchKernelEx(&config, kernel, args...), "launching a quantiser");
}

int ctas_for(int64_t chunks) {
  return static_cast<int>(std::clamp<int64_t>(ceil_div<int64_t>(chunks, kThreads), 1, kMostCtas));
}

template <typename Chunks>
void enqueue_with_found_scale(const Chunks& chunks, int64_t most_chunks, Passes passes, float* scale,
                              void* scratch, void* stream) {
  if (passes == Passes::kOneBlock)
    return launch(find_and_encode<Chunks>, 1, kOneBlockThreads, stream, chunks, scale);
  auto* maxima = static_cast<uint32_t*>(scratch);
  launch(find_maxima<Chunks>, ctas_for(most_chunks), kThreads, stream, chunks, maxima);
  launch(encode_by_maxima<Chunks>, ctas_for(most_chunks), kThreads, stream, chunks, maxima, scale);
}

template <typename... Kernels>
void load_kernels(Kernels... kernels) {
  cudaFuncAttributes attributes{};
  (check_cuda(cudaFuncGetAttributes(&attributes, kernels), "loading a quantiser"), ...);
}

}  // namespace

void load() {
  load_kernels(find_and_encode<QueryChunks>, find_maxima<QueryChunks>, encode_by_maxima<QueryChunks>,
               find_and_encode<RowChunks>, find_maxima<RowChunks>, encode_by_maxima<RowChunks>,
               encode_by_scale, encode_mxfp4, append_rows, pack_rows);
}

size_t scratch_bytes() { return MLA_QUANTISE_SCRATCH_BYTES; }

void enqueue_query_to_fp8(const mla_geometry& geometry, const mla_step& step, const mla_sequences& sequences,
                          const mla_tensors& tensors, Passes passes, uint8_t* codes, float* scale,
                          void* scratch, void* stream) {
  const QueryChunks chunks{geometry, tensors,
                           sequences.qo_indptr == nullptr ? nullptr : sequences.qo_indptr + step.batch,
                           int64_t{step.batch} * step.q_len, codes};
  enqueue_with_found_scale(chunks, chunks.count_for(chunks.most_tokens), passes, scale, scratch, stream);
}

void enqueue_rows(const mla_quantise_args& args, void* stream) {
  const RowChunks chunks{args};
  if (format_of(args.kv_format).scaling == Scaling::kPacked) {
    launch(pack_rows, ctas_for(32 * args.rows), kThreads, stream, args, packed_scale_slots(args));
  } else if (args.kv_format == MLA_KV_MXFP4) {
    launch(encode_mxfp4, ctas_for(args.rows * (args.dim / kBlock)), kThreads, stream, args);
  } else if (args.find_scale == 0) {
    launch(encode_by_scale, ctas_for(chunks.count()), kThreads, stream, chunks, args.scale);
  } else {
    const Passes passes = chunks.count() <= kOneBlockChunks ? Passes::kOneBlock : Passes::kTwo;
    enqueue_with_found_scale(chunks, chunks.count(), passes, args.scale, args.scratch, stream);
  }
}

void enqueue_append(const mla_append_args& args, void* stream) {
  launch(append_rows, ctas_for(32 * appended_rows(args)), kThreads, stream, args);
}

}  // namespace mla::gpu_quantise
