// The logits of a stretch of one sequence's keys. Keys are the rows of the product, and heads its columns.
#pragma once

#include "kernels/cuda/indexer/operands.cuh"

namespace mla::gpu_indexer {

template <typename Engine, typename Operands, int Heads>
class Logits {
  static constexpr int kSteps = Operands::kSteps;
  static constexpr int kQueryStride = 16 * Heads;  // from one chunk of a row to the next
  // No score reaches it. The ReLU is then a saturating multiplication, which has twice the rate of a maximum.
  static constexpr float kScoreBound = 0x1p25F;
  static constexpr float kToShare = Operands::kScoreScale / kScoreBound;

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
    if (args_.page_size.value % kSliceKeys != 0) return write<false, 0>(stages, begin, end);
    const int queries = args_.head_tiles == 1 ? queries_ : 0;
    if (queries == 1) return write<true, 1>(stages, begin, end);
    if (queries == 2) return write<true, 2>(stages, begin, end);
    write<true, 0>(stages, begin, end);
  }

 private:
  using Keys = ptx::Fragment[kSteps];

  // With a count of `Queries`, each has one product. Loops of unknown length cost a third more instructions.
  template <bool WholeSlices, int Queries>
  __device__ void write(KeyStages& stages, int begin, int end) const {
    // Read after the keys, Q would wait behind them.
    QueryShare share = read_query(0);
    QueryShare next = read_query(1);
    KeyRing<WholeSlices> ring(args_, stages, sequence_.index, begin, end);
    const int queries = Queries > 0 ? Queries : queries_;
    const int head_tiles = Queries > 0 ? 1 : args_.head_tiles;
    for (int product = 0; product < queries * head_tiles; ++product) {
      store_query(share, products_[product]);
      share = next;
      if constexpr (Queries == 0) next = read_query(product + 2);
    }
    ptx::publish_to_async_proxy();
    __syncthreads();

    const uint32_t lane = threadIdx.x % 32;
    const int own_key = threadIdx.x / 32 * kSliceKeys + lane / 4 + lane % 2 * 8;
    const int own_end = kept(lane % 4 < 2 ? end - own_key : 0);
    uint32_t* grades = args_.keys.of(sequence_.index * args_.q_len + first_query_) + begin + own_key;
#pragma unroll 1
    for (int first = begin; first < end; first += kTileKeys, grades += kTileKeys) {
      const Slice slice = ring.take();
      Keys keys;
      Operands::decode(slice, keys);
      ring.refill();
#pragma unroll(Queries > 0 ? Queries : 1)
      for (int query = 0; query < queries; ++query) {
        float sums[2] = {};
#pragma unroll 1
        for (int tile = 0; tile < head_tiles; ++tile)
          add_heads(sums, keys, products_[query * head_tiles + tile]);
        float sum = sums[0];
        float other = sums[1];
        if (lane % 2 == 1) sum = sums[1], other = sums[0];
        sum += __shfl_xor_sync(ptx::kAllLanes, other, 1);
        sum += __shfl_xor_sync(ptx::kAllLanes, sum, 2);
        const uint32_t grade = kept(grade_of(sum * kScoreBound * slice.scale));
        if (first < own_end) grades[query * args_.keys.stride] = grade;
      }
    }
  }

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
    for (int i = 0; i < kVectors; ++i)
      Operands::store_query(row, kQueryStride, i * kHeadLanes + threadIdx.x % kHeadLanes, share.codes[i]);
    if (threadIdx.x % kHeadLanes != 0) return;
    product.weights[head / 16 * 16 + head % 8 / 2 * 4 + head / 8 % 2 * 2 + head % 2] = share.weight;
  }

  // Adds this lane's heads for its two keys.
  __device__ static void add_heads(float (&sums)[2], Keys& keys, const Product& product) {
    // Unlike a shuffle, a reduction gives a uniform register, where the descriptors must be.
    const uint32_t query = __reduce_max_sync(ptx::kAllLanes, ptx::shared_address(product.query));
    ptx::Accumulator<Heads> scores = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) ptx::pin(keys[step]);
    ptx::pin(scores);
    Engine::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const typename Engine::template Operand<Heads, ptx::Major::kDepth> operand(
          query + 2 * step * kQueryStride, 0, kQueryStride);
      Engine::template multiply<Operands::kElement>(scores, keys[step], operand);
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
      sums[i % 2] += (group % 2 == 0 ? own.x : own.z) * __saturatef(scores[group][i % 2 * 2] * kToShare);
      odd_sums[i % 2] +=
          (group % 2 == 0 ? own.y : own.w) * __saturatef(scores[group][i % 2 * 2 + 1] * kToShare);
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
