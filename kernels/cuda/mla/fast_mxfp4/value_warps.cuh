// The warpgroup that multiplies each message's values and weights, and adds the product to its sums in fp32.
#pragma once

#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/mla/fast_mxfp4/shape.cuh"
#include "kernels/cuda/mla/start.cuh"

namespace mla::fused::latent::fast_mxfp4 {

template <typename S>
class ValueWarps {
  using Engine = typename S::Engine;
  using Message = typename S::Message;
  using Product = ptx::Accumulator<2 * S::kRows>;  // The rows for even columns come first.

 public:
  __device__ ValueWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args), shared_(shared), thread_(thread) {}

  __device__ void run() {
    walk_plan<S, !S::kScoreWarpsCheckPlan, S::kValueThreads>(
        args_, thread_, [&](const Segment& segment, RowTile /*rows*/, int /*index*/) {
#pragma unroll
          for (int row = 0; row < 4; ++row) {
            references_[row] = kNoReference;
            totals_[row] = 0;
            for_each_sum(row, [](float& sum) { sum = 0; });
          }
#pragma unroll 1
          for (int left = __shfl_sync(ptx::kAllLanes, segment.token_end - segment.token_begin, 0); left > 0;
               left -= S::kTokens)
            add_tile();
          set_destinations(segment);
          if (shared_.destinations.packing == Packing::kFp16WithRange) {
            write([](float(&values)[8]) { return pack_with_range(values); });
          } else {
            write([&](float(&values)[8]) { return ptx::pack_eight(args_.q_is_bf16, values); });
          }
        });
  }

 private:
  template <typename Body>
  __device__ void for_each_sum(int row, Body&& body) {
#pragma unroll
    for (int i = 0; i < 4 * S::kProducts; ++i)
      body(sums_[i / 4][i / 2 % 2 * 2 + row / 2][i % 2 * 2 + row % 2]);
  }

  __device__ void add_tile() {
    shared_.message_full[message_.index].wait(message_.parity);
    ptx::publish_to_async_proxy();  // The score warps have less time for it.
    const Message& message = shared_.messages[message_.index];
    float factors[4];
    take_totals(message.references[thread_ % 4], message.totals[thread_], factors);
    // Two products at a time, which leaves the score warps more registers.
#pragma unroll
    for (int first = 0; first < S::kProducts; first += 2) {
      Product products[2];
      multiply(products, message, first);
      if (first + 2 == S::kProducts) shared_.message_empty[message_.index].arrive();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int j = 0; j < 16; ++j)
          sums_[first + i][j / 4][j % 4] += factors[j / 4 % 2 * 2 + j % 2] * products[i][j / 4][j % 4];
      }
      ptx::pin(sums_[first]);
      ptx::pin(sums_[first + 1]);
    }
    message_.advance(S::kScoreGroups);
  }

  __device__ static void multiply(Product (&products)[2], const Message& message, int first) {
    const uint64_t values = step_descriptor(ptx::shared_address(message.values));
    const uint64_t weights = step_descriptor(ptx::shared_address(message.weights));
    Engine::begin();
#pragma unroll
    for (int i = 0; i < 2 * kScoreWarps; ++i) {
      const int step = i / 2;
      Engine::multiply_shared_e5m2(
          products[i % 2],
          ptx::further(values, (first + i % 2) * S::kProductBytes + step * S::kValueStepBytes),
          ptx::further(weights, step * S::kWeightStepBytes), step > 0);
    }
    Engine::commit();
    Engine::template wait<0>();
#pragma unroll
    for (auto& product : products) ptx::pin(product);
  }

  // Also finds the factors that take a tile's rows from its references to those of the sums.
  __device__ void take_totals(float4 of_tile, float4 tile_totals, float (&factors)[4]) {
    const float references[4] = {of_tile.x, of_tile.y, of_tile.z, of_tile.w};
    const float totals[4] = {tile_totals.x, tile_totals.y, tile_totals.z, tile_totals.w};
    bool outgrown = false;
#pragma unroll
    for (int row = 0; row < 4; ++row) outgrown |= outgrows(references[row], references_[row]);
    if (__builtin_expect(__any_sync(ptx::kAllLanes, outgrown), 0)) {
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const float factor = raise_reference<true>(references_[row], references[row], references[row]);
        totals_[row] *= factor;
        for_each_sum(row, [&](float& sum) { sum *= factor; });
      }
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      factors[row] = ptx::fast_exp2(references[row] - references_[row]);
      totals_[row] += factors[row] * totals[row];
    }
  }

  __device__ void set_destinations(const Segment& segment) {
    const int row = thread_ / 4 % 4;  // of the first 16 threads' own
    float reference = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int lanes = 4; lanes < 32; lanes *= 2)
        totals_[i] += __shfl_xor_sync(ptx::kAllLanes, totals_[i], lanes);
      if (thread_ % 32 < 4) shared_.warp_totals[own_row(i)][thread_ / 32] = totals_[i];
      if (i == row) reference = references_[i];
    }
    S::ValueBarrier::sync();
    if (thread_ < S::kRows) {
      const float4 warps = reinterpret_cast<const float4&>(shared_.warp_totals[own_row(row)]);
      shared_.destinations.set(args_, segment, row_tile_of(args_, segment.sequence), own_row(row), reference,
                               (warps.x + warps.y) + (warps.z + warps.w), S::Cache::kDecodedScale, 1);
    }
    S::ValueBarrier::sync();
  }

  // Two products give a thread one packet of a panel.
  template <typename Pack>
  __device__ void write(Pack&& pack) const {
    constexpr int kOwnPanels = S::kOwnPanels;
    const auto& destinations = shared_.destinations;
#pragma unroll
    for (int i = 0; i < 4 * kOwnPanels; ++i) {
      const int row = i / kOwnPanels;
      const int panel = i % kOwnPanels;
      float values[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        values[j] = sums_[2 * panel + j / 2 % 2][j % 2 * 2 + row / 2][j / 4 * 2 + row % 2] *
                    destinations.factors[own_row(row)];
      }
      const uint4 packet = pack(values);
      if (uint4* packets = destinations.rows[own_row(row)]; packets != nullptr) {
        ptx::store_coherent(
            packets + (thread_ / 32 * kOwnPanels + panel) * destinations.panel_stride + thread_ % 32 / 4,
            packet);
      }
    }
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  ptx::RingCursor message_;
  float references_[4];
  float totals_[4];  // of one score thread's tokens
  Product sums_[S::kProducts];
};

}  // namespace mla::fused::latent::fast_mxfp4
