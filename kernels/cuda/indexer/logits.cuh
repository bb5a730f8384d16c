// The logits of a stretch of one sequence's keys. Keys are the rows of the product, and heads its columns.
//
// Both are widened to fp16. The fp8 tensor cores keep about 13 bits of a sum, which would change the choice.
#pragma once

#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/indexer/key_ring.cuh"

namespace mla::gpu_indexer {

template <typename Engine, typename Widening, int Heads>
class Logits {
  using Cache = fused::Fp8Cache<Widening>;
  static constexpr int kSteps = kKeyBytes / 16;
  static constexpr int kQueryStride = 16 * Heads;  // from one chunk of a row to the next

 public:
  // One new token's tile of heads.
  struct alignas(128) Product {
    uint8_t query[2 * kSteps * kQueryStride];
    float weights[Heads];  // A lane's four of 16 heads lie together.
  };

  __device__ Logits(const Arguments& args, Product* products, const Sequence& sequence, int first_query)
      : args_(args),
        products_(products),
        sequence_(sequence),
        first_query_(first_query),
        queries_(min(sequence.q_len - first_query, args.task_queries)) {}

  // By all threads. A new token also gets logits for the few keys that only later ones see.
  __device__ void write(KeyStages& stages, int begin, int end) const {
    // Read after the keys, Q would wait behind them.
    QueryShare share = read_query(0);
    QueryShare next = read_query(1);
    KeyRing ring(args_, stages, sequence_.index, begin, end);
    for (int product = 0; product < queries_ * args_.head_tiles; ++product) {
      store_query(share, products_[product]);
      share = next;
      next = read_query(product + 2);
    }
    ptx::publish_to_async_proxy();
    __syncthreads();

    const uint32_t lane = threadIdx.x % 32;
    const int own_key = threadIdx.x / 32 * kSliceKeys + lane / 4 + lane % 2 * 8;
    uint32_t* first_row = args_.keys.of(sequence_.index * args_.q_len + first_query_) + own_key;
#pragma unroll 1
    for (int first = begin; first < end; first += kTileKeys) {
      const Slice slice = ring.take();
      ptx::Fragment keys[kSteps / 2][2];
#pragma unroll
      for (int i = 0; i < kSteps / 2; ++i) {
        typename Cache::KeyBlock{{slice.words[i][0], slice.words[i][1], slice.words[i][2], slice.words[i][3]}}
            .decode(keys[i]);
      }
      const Product* product = products_;
#pragma unroll 1
      for (int query = 0; query < queries_; ++query) {
        float sums[2] = {};
#pragma unroll 1
        for (int tile = 0; tile < args_.head_tiles; ++tile) add_heads(sums, keys, *product++);
        float sum = sums[0];
        float other = sums[1];
        if (lane % 2 == 1) sum = sums[1], other = sums[0];
        sum += __shfl_xor_sync(ptx::kAllLanes, other, 1);
        sum += __shfl_xor_sync(ptx::kAllLanes, sum, 2);
        if (lane % 4 < 2 && first + own_key < end)
          first_row[query * args_.keys.stride + first] = grade_of(sum * slice.scale);
      }
    }
  }

 private:
  static constexpr int kHeadLanes = kScoringThreads / Heads;
  static constexpr int kVectors = kKeyBytes / 16 / kHeadLanes;

  // A thread's part of one head.
  struct QueryShare {
    uint4 codes[kVectors];
    float weight;
  };

  __device__ QueryShare read_query(int product) const {
    QueryShare share{};
    const int query = args_.head_tiles == 1 ? product : product / args_.head_tiles;
    const int head = (product - query * args_.head_tiles) * Heads + threadIdx.x / kHeadLanes;
    if (query >= queries_ || head >= args_.geometry.heads) return share;
    const int64_t token = sequence_.q_begin + first_query_ + query;
    const auto* row = reinterpret_cast<const uint4*>(row_address(args_.tensors.q, token, head));
#pragma unroll
    for (int i = 0; i < kVectors; ++i) share.codes[i] = row[i * kHeadLanes + threadIdx.x % kHeadLanes];
    share.weight = args_.tensors.weights[token * args_.geometry.heads + head];
    return share;
  }

  __device__ static void store_query(const QueryShare& share, Product& product) {
    const uint32_t head = threadIdx.x / kHeadLanes;
    const uint32_t row = ptx::shared_address(product.query) + 16 * head;
#pragma unroll
    for (int i = 0; i < 2 * kVectors; ++i) {
      const uint4& codes = share.codes[i / 2];
      uint4 columns;
      Widening::widen(i % 2 == 0 ? codes.x : codes.z, columns.x, columns.y);
      Widening::widen(i % 2 == 0 ? codes.y : codes.w, columns.z, columns.w);
      Cache::store_query(row, kQueryStride, 2 * (i / 2 * kHeadLanes + threadIdx.x % kHeadLanes) + i % 2,
                         columns);
    }
    if (threadIdx.x % kHeadLanes != 0) return;
    product.weights[head / 16 * 16 + head % 8 / 2 * 4 + head / 8 % 2 * 2 + head % 2] =
        share.weight * (Widening::kDecodedScale * Widening::kDecodedScale);
  }

  // Adds this lane's heads for its two keys.
  __device__ static void add_heads(float (&sums)[2], ptx::Fragment (&keys)[kSteps / 2][2],
                                   const Product& product) {
    const uint32_t query = uniform(ptx::shared_address(product.query));
    ptx::Accumulator<Heads> scores = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) ptx::pin(keys[step / 2][step % 2]);
    ptx::pin(scores);
    Engine::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const typename Engine::template Operand<Heads, ptx::Major::kDepth> operand(query, step, kQueryStride);
      Engine::template multiply<ptx::Element::kFp16>(scores, keys[step / 2][step % 2], operand);
    }
    Engine::commit();
    float4 weights[Heads / 16];
#pragma unroll
    for (int i = 0; i < Heads / 16; ++i)
      weights[i] = reinterpret_cast<const float4*>(product.weights)[4 * i + threadIdx.x % 4];
    Engine::template wait<0>();
    ptx::pin(scores);
    float odd_sums[2] = {};
#pragma unroll
    for (int i = 0; i < Heads / 4; ++i) {
      const int group = i / 2;
      const float4& own = weights[group / 2];
      sums[i % 2] += (group % 2 == 0 ? own.x : own.z) * fmaxf(scores[group][i % 2 * 2], 0);
      odd_sums[i % 2] += (group % 2 == 0 ? own.y : own.w) * fmaxf(scores[group][i % 2 * 2 + 1], 0);
    }
    sums[0] += odd_sums[0];
    sums[1] += odd_sums[1];
  }

  const Arguments& args_;
  Product* products_;
  Sequence sequence_;
  int first_query_;
  int queries_;
};

}  // namespace mla::gpu_indexer
