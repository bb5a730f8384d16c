// A warpgroup that turns every third tile into a message. Each warp has 16 of its tokens.
//
// Values are decoded relative to their token's largest scale. That scale's exponent is added to the score, so
// that the weight carries it, and is taken out again for the total.
#pragma once

#include "kernels/cuda/common/page_list.cuh"
#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/mla/block_pipeline.cuh"
#include "kernels/cuda/mla/fast_mxfp4/shape.cuh"
#include "kernels/cuda/mla/key_product.cuh"
#include "kernels/cuda/mla/query_loader.cuh"
#include "kernels/cuda/mla/start.cuh"
#include "kernels/formats/mxfp4.hpp"

namespace mla::fused::latent::fast_mxfp4 {

template <typename S>
class ScoreWarps {
  using Engine = typename S::Engine;
  using Tile = typename S::Tile;
  using Message = typename S::Message;
  using Scores = ptx::Accumulator<S::kRows>;
  using Cache = typename S::Cache;
  static constexpr int kWholeBlocks = S::kVDim / kBlock / 4;  // of a thread
  static constexpr int kFirstBarrier = 5;
  // Token scales count as at least this byte, which keeps the totals in range.
  static constexpr int kLeastScale = 64;
  static constexpr float kTopWeightExponent = 8;  // e4m3 ends at 448

 public:
  __device__ ScoreWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args),
        shared_(shared),
        thread_(thread),
        group_(own_warpgroup() - 1),
        warp_(thread / 32 % kScoreWarps),
        lane_(thread % 32) {}

  __device__ void run() {
    walk_plan<S, S::kScoreWarpsCheckPlan, S::kScoreThreads>(
        args_, thread_, [&](const Segment& segment, RowTile rows, int /*index*/) {
          pages_.open(args_.sequences, segment.sequence.index);
          end_ = __shfl_sync(ptx::kAllLanes, max(segment.token_end, segment.token_begin), 0);
          int begin = __shfl_sync(ptx::kAllLanes, segment.token_begin, 0) + tiles_before_turn_ * S::kTokens;
          if (begin < end_) read_scales(slots_of(begin));
          // Not from row_spans, where racecheck misses the barrier just before the read.
          const TokenSpan outermost[2] = {TokenSpan::of(args_, segment, rows, 0),
                                          TokenSpan::of(args_, segment, rows, S::kRows - 1)};
          const Seen open = seen_by_all(outermost);
          if (group_ < S::kQueryThreads / kGroupThreads) {
            QueryLoader<S>(args_, shared_, ptx::unhoisted(thread_)).load(segment, rows);
          } else {
            S::QueryBarrier::sync();  // The last Q is no longer read.
            S::QueryBarrier::sync();  // This one has come.
          }
#pragma unroll 1
          for (; begin < end_; begin += S::kScoreGroups * S::kTokens) send_tile(begin, open);
          tiles_before_turn_ = (begin - end_) / S::kTokens;
        });
  }

 private:
  // Rows that are two apart lie in different banks.
  __device__ int own_token(int half) const { return 16 * warp_ + lane_ / 4 * 2 + half; }

  struct Slots {
    Slot of[2];
  };

  // Of this thread's tokens in a tile. Past the segment's end, they are those of its last token.
  __device__ Slots slots_of(int begin) const {
    const auto slot = [&](int half) { return pages_.slot_of(args_, min(begin + own_token(half), end_ - 1)); };
    return {{slot(0), slot(1)}};
  }

  // Those of the blocks that this thread decodes. Their rows have no alignment, and may lack the last block.
  __device__ void read_scales(const Slots& slots) {
    const int last = min(4 * kWholeBlocks + lane_ % 4 / 2, stored_columns<S>(args_) / kBlock - 1);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint8_t* row = slot_address(args_.tensors.k_scale, slots.of[half]);
#pragma unroll
      for (int i = 0; i < kWholeBlocks; ++i) scales_[half][i] = (row + lane_ % 4)[4 * i];
      scales_[half][kWholeBlocks] = row[last];
    }
  }

  __device__ int largest_scale(int half) const {
    int largest = kLeastScale;
#pragma unroll
    for (const int scale : scales_[half]) largest = max(largest, scale);
    largest = max(largest, __shfl_xor_sync(ptx::kAllLanes, largest, 1));
    return max(largest, __shfl_xor_sync(ptx::kAllLanes, largest, 2));
  }

  __device__ void send_tile(int begin, Seen open) {
    // The message comes first. Once it is free, no stage is a whole lap behind, whichever group took it.
    shared_.message_empty[group_].wait(message_parity_ ^ 1);
    shared_.tile_full[stage_.index].wait(stage_.parity);
    const int largest[2] = {largest_scale(0), largest_scale(1)};
    Message& message = shared_.messages[group_];
    const Slots next = slots_of(begin + S::kScoreGroups * S::kTokens);
    Scores scores = {};
    multiply(scores, largest, message);
    shared_.tile_empty[stage_.index].arrive();
    stage_.skip(S::kScoreGroups, args_.stages);
    read_scales(next);  // Even after the last tile, since a branch would cost more.

    scale(scores, largest);
    if (__builtin_expect(begin < open.begin || begin + S::kTokens > open.end || args_.soft_cap != 0, 0)) {
      shift(scores, largest, -1);
      apply_soft_cap(scores, args_.soft_cap);
      shift(scores, largest, 1);
      mask(scores, begin);
    }
    store_weights(scores, largest, message);
    shared_.message_full[group_].arrive();
    message_parity_ ^= 1;
  }

  __device__ void multiply(Scores& scores, const int (&largest)[2], Message& message) const {
    const uint32_t keys = tile_address<S>(shared_, stage_.index) + Tile::chunk_offset(own_token(0), 0);
    uint4 blocks[2];
    const auto read = [&](int panel) {
      typename Cache::TwoSteps raw;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t first = Tile::advance(keys, half, panel / 2 * 4);
        if (panel == 2 * kWholeBlocks) {
          raw.words[half] = ptx::shared_at<uint2>(first + lane_ % 4 * 8);
        } else if (panel % 2 == 0) {
          blocks[half] = ptx::shared_at<uint4>(first + lane_ % 4 * 16);
          raw.words[half] = {blocks[half].x, blocks[half].y};
        } else {
          raw.words[half] = {blocks[half].z, blocks[half].w};
        }
        raw.exponents[half] =
            max(scales_[half][panel / 2] + (Cache::kTopExponent - largest[half]), Cache::kLeastExponent);
      }
      return raw;
    };
    // Transposed, a row is a pair of columns. It goes where a value thread ends up with whole packets.
    const uint32_t values = ptx::shared_address(message.values) + warp_ * S::kValueStepBytes +
                            lane_ % 2 * S::kProductBytes + lane_ / 2 % 2 * 64 +
                            S::panel_offset(lane_ / 4 % 2) + lane_ / 8 * 128;
    ptx::pin(scores);
    multiply_blocks<Engine, 2 * kWholeBlocks + 1, 1, 2, true>(read, [&](int panel,
                                                                        const ptx::Fragment(&fragments)[2]) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int step = 2 * panel + i;
        Engine::template multiply<ptx::Element::kE5m2>(scores, fragments[i], query_operand<S>(shared_, step));
        if (step < S::kVDim / kBlock)
          ptx::store_matrices<true>(values + S::panel_offset(step / 4 * 2) + step % 4 * 16, fragments[i]);
      }
    });
    ptx::pin(scores);
  }

  // To base 2, and shifted by the token's exponent.
  __device__ void scale(Scores& scores, const int (&largest)[2]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& score = scores[i / 4][i % 4];
      const int scale = largest[i % 4 / 2];
      score = __fmaf_rn(score * shared_.row_scales[own_row(i / 4 * 2 + i % 2)],
                        float_of(scale == Mxfp4::kNanScale ? kQuietNanBits : (scale - 1) << 23), scale - 128);
    }
  }

  __device__ static void shift(Scores& scores, const int (&largest)[2], int sign) {
#pragma unroll
    for (int i = 0; i < 8; ++i) scores[i / 4][i % 4] += sign * (largest[i % 4 / 2] - 128);
  }

  __device__ void mask(Scores& scores, int begin) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const TokenSpan span = shared_.row_spans[own_row(i / 4 * 2 + i % 2)];
      if (begin + own_token(i % 4 / 2) - span.first >= span.count) scores[i / 4][i % 4] = -INFINITY;
    }
  }

  // For each row, what gives the tile's best token the top weight. Lanes trade rows until each has one, which
  // takes fewer shuffles than reducing all four.
  __device__ float4 find_references(const Scores& scores) const {
    float peaks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) peaks[i] = fmaxf(scores[i / 2][i % 2], scores[i / 2][2 + i % 2]);
#pragma unroll
    for (int kept = 2; kept > 0; --kept) {
      const bool upper = (lane_ & 8 * kept) != 0;
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        peaks[i] = fmaxf(upper ? peaks[kept + i] : peaks[i],
                         __shfl_xor_sync(ptx::kAllLanes, upper ? peaks[i] : peaks[kept + i], 8 * kept));
      }
    }
    const float peak = fmaxf(peaks[0], __shfl_xor_sync(ptx::kAllLanes, peaks[0], 4));
    auto& table = shared_.warp_references[group_];
    if ((lane_ & 4) == 0)
      table[warp_][lane_ % 4 * 4 + lane_ / 8] = fmaxf(__fadd_ru(peak, -kTopWeightExponent), kNoReference);
    ptx::sync_threads(kFirstBarrier + group_, kGroupThreads);
    float4 all = reinterpret_cast<const float4*>(table[0])[lane_ % 4];
#pragma unroll
    for (int warp = 1; warp < kScoreWarps; ++warp) {
      const float4 some = reinterpret_cast<const float4*>(table[warp])[lane_ % 4];
      all = {fmaxf(all.x, some.x), fmaxf(all.y, some.y), fmaxf(all.z, some.z), fmaxf(all.w, some.w)};
    }
    return all;
  }

  __device__ void store_weights(const Scores& scores, const int (&largest)[2], Message& message) const {
    const float4 found = find_references(scores);
    const float references[4] = {found.x, found.y, found.z, found.w};
    float totals[4] = {};
    ptx::Fragment even;
    ptx::Fragment odd;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      float weights[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        weights[j] = ptx::fast_exp2(scores[i / 2][j] - references[i + j % 2]);
        totals[i + j % 2] += weights[j] * power_of_two(128 - largest[j / 2]);
      }
      const uint32_t bytes = ptx::narrow_to_fp8(weights[0], weights[1], weights[2], weights[3]);
      even[i] = __byte_perm(bytes, 0, 0x4140);
      even[i + 1] = __byte_perm(bytes, 0, 0x4342);
      odd[i] = even[i] << 8;
      odd[i + 1] = even[i + 1] << 8;
    }
    const uint32_t address = ptx::shared_address(message.weights) + warp_ * S::kWeightStepBytes + 16 * lane_;
    ptx::store_matrices<true>(address, even);
    ptx::store_matrices<true>(address + S::kWeightStepBytes / 2, odd);
    message.totals[thread_ % kGroupThreads] = {totals[0], totals[1], totals[2], totals[3]};
    if (thread_ % kGroupThreads < 4) message.references[lane_] = found;
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  int group_;
  int warp_;
  int lane_;
  int end_ = 0;
  PageList pages_;
  ptx::RingCursor stage_{group_};
  uint32_t message_parity_ = 0;
  int tiles_before_turn_ = group_;  // from the start of a segment
  int scales_[2][kWholeBlocks + 1];
};

}  // namespace mla::fused::latent::fast_mxfp4
