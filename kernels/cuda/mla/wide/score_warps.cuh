// Each warp scores 16 query rows against a tile, so a softmax needs nothing from other warps.
#pragma once

#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/mla/start.cuh"
#include "kernels/cuda/mla/wide/shape.cuh"

namespace mla::fused::latent::wide {

template <typename S>
class ScoreWarps {
  using Engine = typename S::Engine;
  using Tile = typename S::Tile;
  using Scores = ptx::Accumulator<S::kTokens>;
  static constexpr int kPanelSteps = kPanelColumns / 16;
  static constexpr int kHeldSteps = S::kHeldQueryColumns / 16;
  static constexpr int kOtherSteps = S::kQkDim / 16 - kHeldSteps;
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
          references_[0] = references_[1] = kNoReference;
          sums_[0] = sums_[1] = 0;
          if constexpr (S::kListed) {
            score_listed_tiles();
          } else {
            score_tiles(segment.token_begin, segment.token_end);
          }
          send_destinations(segment_at<S>(args_, index));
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
    for (; begin < end; begin += S::kTokens) {
      shared_.tile_full[stage_.index].wait(stage_.parity);
      Scores scores;
      multiply(scores);
      scale(scores);
      if (begin < open.begin || begin + S::kTokens > open.end) mask(scores, begin);
      send_weights(scores);
    }
  }

  __device__ void score_listed_tiles() {
    while (__any_sync(ptx::kAllLanes, await_listed_tile(shared_, shared_.tile_full, shared_.tile_scored,
                                                        stage_, args_.stages) != 0)) {
      Scores scores;
      multiply(scores);
      scale(scores);
      if (const uint64_t absent = ~shared_.notes[stage_.index].present; absent != 0) {
        const uint64_t own = absent >> threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < S::kTokens / 2; ++i) {
          if ((own >> (i / 4 * 8 + i % 2) & 1) != 0) scores[i / 4][i % 4] = -INFINITY;
        }
      }
      send_weights(scores);
    }
  }

  __device__ void pass_on() {
    ptx::publish_to_async_proxy();
    shared_.tile_scored[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ void take_query() {
    shared_.tile_full[stage_.index].wait(stage_.parity);
    const uint32_t address =
        shared_.tile_address(stage_.index) + Tile::key_lane_offset(first_own_row() / 16 * 16);
#pragma unroll
    for (int step = 0; step < kOtherSteps; ++step) {
      ptx::Fragment fragment;
      ptx::load_matrices<false>(Tile::advance(address, 0, 2 * (kHeldSteps + step)), fragment);
      S::store_cores(ptx::shared_address(shared_.query_rest), step, fragment);
    }
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step)
      ptx::load_matrices<false>(Tile::advance(address, 0, 2 * step), query_[step]);
    pass_on();
    S::SoftmaxBarrier::sync();
  }

  __device__ void multiply(Scores& scores) {
    constexpr ptx::Element kType = S::Cache::kKeyType;
    ptx::publish_to_async_proxy();  // for what cp.async wrote
    const uint64_t keys =
        ptx::matrix_descriptor(shared_.tile_address(stage_.index), 16, 1024, ptx::Swizzle::k128Bytes);
    const auto keys_at = [&](int step) {
      return keys + (step / kPanelSteps * Tile::kPanelBytes + step % kPanelSteps * 32) / 16;
    };
#pragma unroll
    for (int i = 0; i < S::kTokens / 2; ++i) scores[i / 4][i % 4] = 0;
    ptx::pin(scores);
    Engine::begin();
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      Engine::template multiply<kType>(
          scores, query_[step],
          typename Engine::template Operand<S::kTokens, ptx::Major::kDepth>(keys_at(step)));
    }
#pragma unroll
    for (int step = 0; step < kOtherSteps; ++step) {
      Engine::template multiply_shared<kType, ptx::Major::kDepth>(
          scores, S::core_descriptor(ptx::shared_address(shared_.query_rest), step),
          keys_at(kHeldSteps + step));
    }
    Engine::commit();
    Engine::template wait<0>();
    ptx::pin(scores);
  }

  __device__ void scale(Scores& scores) const {
    const float factor = args_.tensors.sm_scale * kLog2e;
#pragma unroll
    for (int i = 0; i < S::kTokens / 2; ++i) scores[i / 4][i % 4] = __fmul_rn(scores[i / 4][i % 4], factor);
    apply_soft_cap(scores, args_.soft_cap);
  }

  __device__ void mask(Scores& scores, int begin) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TokenSpan span = shared_.row_spans[first_own_row() + 8 * half];
      const uint32_t offset = begin + threadIdx.x % 4 * 2 - span.first;
#pragma unroll
      for (int i = 0; i < S::kTokens / 4; ++i) {
        if (offset + i / 2 * 8 + i % 2 >= span.count) scores[i / 2][2 * half + i % 2] = -INFINITY;
      }
    }
  }

  __device__ void send_weights(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peaks[2] = {-INFINITY, -INFINITY};  // of the tile's earlier and later tokens
#pragma unroll
      for (int i = 0; i < S::kTokens / 4; ++i)
        peaks[i / (S::kTokens / 8)] = fmaxf(peaks[i / (S::kTokens / 8)], scores[i / 2][2 * half + i % 2]);
      float peak = fmaxf(peaks[0], peaks[1]);
      peak = fmaxf(peak, __shfl_xor_sync(ptx::kAllLanes, peak, 1));
      peak = fmaxf(peak, __shfl_xor_sync(ptx::kAllLanes, peak, 2));
      const bool outgrown = outgrows(peak, references_[half]);
      float low = fminf(peaks[0], peaks[1]);
      if (!S::kBf16 && __any_sync(ptx::kAllLanes, outgrown)) {
        low = fminf(low, __shfl_xor_sync(ptx::kAllLanes, low, 1));
        low = fminf(low, __shfl_xor_sync(ptx::kAllLanes, low, 2));
      }
      const float rescale = outgrown ? raise_reference<S::kBf16>(references_[half], peak, low) : 1;
      if (threadIdx.x % 4 == 0) shared_.rescales[stage_.index][first_own_row() + 8 * half] = rescale;
      sums_[half] *= rescale;
    }
    S::SoftmaxBarrier::sync();  // Every warp has read the panel that the weights replace.
#pragma unroll
    for (int step = 0; step < S::kTokens / 16; ++step) {
      ptx::Fragment weights;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &scores[2 * step + i / 2][i % 2 * 2];
        const float even = ptx::fast_exp2(pair[0] - references_[i % 2]);
        const float odd = ptx::fast_exp2(pair[1] - references_[i % 2]);
        sums_[i % 2] += even + odd;
        weights[i] = ptx::pack_pair(S::kBf16, even, odd);
      }
      S::store_cores(shared_.tile_address(stage_.index) + kLastPanel, step, weights);
    }
    pass_on();
  }

  __device__ void send_destinations(const Segment& segment) {
#pragma unroll
    for (float& sum : sums_) {
      sum += __shfl_xor_sync(ptx::kAllLanes, sum, 1);
      sum += __shfl_xor_sync(ptx::kAllLanes, sum, 2);
    }
    shared_.destinations_empty.wait(segment_parity_ ^ 1);
    if (const int half = threadIdx.x % 4; half < 2) {
      shared_.destinations.set(args_, segment, row_tile_of(args_, segment.sequence),
                               first_own_row() + 8 * half, half == 0 ? references_[0] : references_[1],
                               half == 0 ? sums_[0] : sums_[1], 1, 1);
    }
    shared_.destinations_full.arrive();
    segment_parity_ ^= 1;
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  ptx::RingCursor stage_;
  uint32_t segment_parity_ = 0;
  ptx::Fragment query_[kHeldSteps];
  float references_[2];
  float sums_[2];
};

}  // namespace mla::fused::latent::wide
