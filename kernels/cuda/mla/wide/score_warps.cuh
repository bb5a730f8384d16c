// The score warps for a 16-bit cache.
#pragma once

#include "kernels/cuda/mla/held_arrival.cuh"
#include "kernels/cuda/mla/start.cuh"
#include "kernels/cuda/mla/wide/shape.cuh"

namespace mla::fused::latent::wide {

template <typename S>
class ScoreWarps {
  using Engine = typename S::Engine;
  using Tile = typename S::Tile;
  using Scores = ptx::Accumulator<S::kTokens>;
  static constexpr int kHeldSteps = S::kHeldQueryColumns / 16;
  static constexpr int kOtherSteps = S::kQkDim / 16 - kHeldSteps;
  static constexpr int kReleasingStep = kHeldSteps - 10;  // see held_arrival.cuh
  static constexpr int kLastPanel = S::kValuePanels * Tile::kPanelBytes;

 public:
  __device__ ScoreWarps(const typename S::Args& args, typename S::Shared& shared, int /*thread*/)
      : args_(args), shared_(shared) {}

  // The segment is read again after its tiles, which is cheaper than the registers to keep it in.
  __device__ void run() {
    walk_plan<S, S::kScoreWarpsCheckPlan, S::kScoreThreads>(
        args_, threadIdx.x % kGroupThreads, [&](const Segment& segment, RowTile rows, int index) {
          if constexpr (!S::kListed) describe_rows(segment, rows);
          take_query();
          softmax_.start();
          if constexpr (S::kListed) {
            score_listed_tiles();
          } else {
            score_tiles(segment.token_begin, segment.token_end);
          }
          held_.release();
          shared_.destinations_empty.wait(segment_parity_ ^ 1);
          softmax_.finish(args_, segment_at<S>(args_, index), shared_.destinations);
          shared_.destinations_full.arrive();
          segment_parity_ ^= 1;
        });
  }

 private:
  __device__ void describe_rows(const Segment& segment, RowTile rows) {
    S::SoftmaxBarrier::sync();  // After an empty segment, a warp may still be reading the last ones.
    const int row = threadIdx.x % kGroupThreads;
    if (row < S::kRows) shared_.row_spans[row] = TokenSpan::of(args_, segment, rows, row);
    __syncwarp();
  }

  __device__ void score_tiles(int begin, int end) {
    const Seen open = seen_by_all(shared_.row_spans);
    for (bool has_come = false; begin < end; begin += S::kTokens) {
      if (!has_come) shared_.tile_full[stage_.index].wait(stage_.parity);
      if (!is_boxed<S>(args_, begin, end)) ptx::publish_to_async_proxy();
      Scores scores = {};
      // Even a wait that is over takes time, and during the product there is time to spare.
      score(scores, [&] {
        ptx::RingCursor next = stage_;
        next.advance(args_.stages);
        has_come = __all_sync(ptx::kAllLanes, shared_.tile_full[next.index].has_ended(next.parity));
      });
      leave(softmax_.cap_mask_and_take(scores, args_.soft_cap, shared_.row_spans, open, begin));
    }
  }

  __device__ void score_listed_tiles() {
    while (__any_sync(ptx::kAllLanes, await_listed_tile(shared_, shared_.tile_full, shared_.tile_scored,
                                                        stage_, args_.stages) != 0)) {
      ptx::publish_to_async_proxy();
      Scores scores = {};
      score(scores, [] {});
      apply_soft_cap(scores, args_.soft_cap);
      static_assert(S::kTokens == 32);
      if (const uint32_t absent = ~shared_.notes[stage_.index].present; absent != 0) {
        const uint32_t own = absent >> threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < S::kTokens / 2; ++i) {
          if ((own >> (i / 4 * 8 + i % 2) & 1) != 0) scores[i / 4][i % 4] = -INFINITY;
        }
      }
      leave(softmax_.take(scores, false, [] {}));
    }
  }

  __device__ void take_query() {
    const int first_row = first_own_row() / 16 * 16;
    ptx::RingCursor own = stage_;
    if (first_row >= S::kTokens) own.advance(args_.stages);
    shared_.tile_full[own.index].wait(own.parity);
    __syncwarp();
    const uint32_t address =
        tile_address<S>(shared_, own.index) + Tile::key_lane_offset(first_row % S::kTokens);
#pragma unroll
    for (int step = 0; step < kOtherSteps; ++step) {
      ptx::Fragment fragment;
      ptx::load_matrices<false>(Tile::advance(address, 0, 2 * (kHeldSteps + step)), fragment);
      store_cores(ptx::shared_address(shared_.query_rest), step, fragment);
    }
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step)
      ptx::load_matrices<false>(Tile::advance(address, 0, 2 * step), query_[step]);
    ptx::publish_to_async_proxy();
    S::SoftmaxBarrier::sync();  // Both tiles have then come.
#pragma unroll
    for (int row = 0; row < S::kRows; row += S::kTokens) {
      shared_.tile_scored[stage_.index].arrive();
      stage_.advance(args_.stages);
    }
  }

  template <typename Meanwhile>
  __device__ void score(Scores& scores, Meanwhile&& meanwhile) {
    constexpr ptx::Element kType = S::Cache::kKeyType;
    const uint32_t tile = tile_address<S>(shared_, stage_.index);
    ptx::pin(scores);
    Engine::begin();
#pragma unroll
    for (int step = 0; step < kOtherSteps; ++step) {
      Engine::template multiply_shared<kType, ptx::Major::kDepth>(
          scores, core_descriptor(ptx::shared_address(shared_.query_rest), step),
          Tile::key_descriptor(tile, kHeldSteps + step));
    }
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      Engine::template multiply<kType>(scores, query_[step],
                                       typename Engine::template Operand<S::kTokens, ptx::Major::kDepth>(
                                           Tile::key_descriptor(tile, step)));
      if (step == kReleasingStep) held_.release();
    }
    Engine::commit();
    meanwhile();
    Engine::template wait<0>();
    ptx::pin(scores);
    const float factor = args_.tensors.sm_scale * kLog2e;
    softmax_.scale(scores, {factor, factor});
  }

  __device__ void leave(const typename RowSoftmax<S>::Weights& weights) {
    weights.store_rescales(shared_.rescales[stage_.index]);
    S::SoftmaxBarrier::sync();  // Every warp has read the panel that the weights replace.
    weights.store(tile_address<S>(shared_, stage_.index) + kLastPanel);
    held_.hold(shared_.tile_scored[stage_.index]);
    stage_.advance(args_.stages);
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  ptx::RingCursor stage_;
  HeldArrival held_;
  uint32_t segment_parity_ = 0;
  ptx::Fragment query_[kHeldSteps];
  RowSoftmax<S> softmax_;
};

}  // namespace mla::fused::latent::wide
