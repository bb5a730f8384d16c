// The warps that turn a tile into softmax weights. Each scores 16 tokens against all query rows.
//
// An ordinary tile needs no reduction over tokens: one vote says whether any score has outgrown its
// reference, and only then are the maxima found.
#pragma once

#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/mla/held_arrival.cuh"
#include "kernels/cuda/mla/key_product.cuh"
#include "kernels/cuda/mla/message_sender.cuh"
#include "kernels/cuda/mla/query_loader.cuh"
#include "kernels/cuda/mla/start.cuh"

namespace mla::fused::latent {

// What a score warp keeps of a packed tile's scales, to send with its weights.
template <typename S>
struct KeptScales {
  static constexpr bool kShifts = false;
};

template <typename S>
requires S::kPacked struct KeptScales<S> : S::Cache::template ValueScales<typename S::Tile> {
  static constexpr bool kShifts = S::Cache::kShiftsWeights;
};

template <typename S>
class ScoreWarps {
  using Engine = typename S::Engine;
  using Message = typename S::Message;
  using Scores = ptx::Accumulator<S::kRows>;
  static constexpr int kGroups = S::kRows / 8;
  static constexpr int kReleasingStep = S::kQkDim / 16 - 6;  // see held_arrival.cuh
  static constexpr bool kSharesScale = S::kListed && S::Cache::kFormat == MLA_KV_FP8;

 public:
  __device__ ScoreWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args), shared_(shared), thread_(thread), warp_(thread / 32 % kScoreWarps), lane_(thread % 32) {}

  __device__ void run() {
    walk_plan<S, S::kScoreWarpsCheckPlan, S::kScoreThreads>(
        args_, thread_, [&](const Segment& segment, RowTile rows, int index) {
          if constexpr (S::kValueWarpsBringQuery) {
            S::QueryBarrier::sync();
          } else {
            QueryLoader<S>(args_, shared_, thread_).load(segment, rows);
          }
          if (S::kHelped && own_warpgroup() == 2) return help(segment);
#pragma unroll
          for (int i = 0; i < 2 * kGroups; ++i) {
            references_[i / 2][i % 2] = kNoReference;
            sums_[i / 2][i % 2] = 0;
          }
          if constexpr (S::kListed) {
            score_listed_tiles();
          } else {
            score_tiles(segment);
          }
          if (S::kWide) held_.release();
          send_destinations(segment_at<S>(args_, index));
        });
  }

 private:
  __device__ bool has_tokens() const { return S::kTokens == 16 * kScoreWarps || 16 * warp_ < S::kTokens; }
  __device__ int row_of(int group) const { return 8 * group + 2 * (lane_ % 4); }

  __device__ void score_tiles(const Segment& segment) {
    const Seen open = seen_by_all(shared_.row_spans);
    for (int begin = segment.token_begin; begin < segment.token_end; begin += S::kTokens) {
      shared_.tile_full[stage_.index].wait(stage_.parity);
      if (S::kReadsKeysInPlace && !is_boxed<S>(args_, begin, segment.token_end))
        ptx::publish_to_async_proxy();
      Scores scores = {};
      score(scores);
      if (__builtin_expect(
              begin < open.begin || begin + S::kTokens > open.end || !has_tokens() || args_.soft_cap != 0,
              0)) {
        apply_soft_cap(scores, args_.soft_cap);
        mask(scores, begin);
      }
      send_weights(scores);
    }
  }

  __device__ uint64_t await_listed() {
    return await_listed_tile(shared_, shared_.tile_full, shared_.tile_empty, stage_, args_.stages);
  }

  __device__ void score_listed_tiles() {
    for (uint64_t present; __any_sync(ptx::kAllLanes, (present = await_listed()) != 0);) {
      const uint32_t absent = ~(present >> (16 * warp_ + lane_ / 4)) & 0x101;
      Scores scores = {};
      score(scores);
      if (args_.soft_cap != 0) {
        shift(scores, -1);
        apply_soft_cap(scores, args_.soft_cap);
        shift(scores, 1);
      }
      if (__any_sync(ptx::kAllLanes, absent != 0)) {
#pragma unroll
        for (int i = 0; i < 4 * kGroups; ++i) {
          if ((absent >> i % 4 / 2 * 8 & 1) != 0) scores[i / 4][i % 4] = -INFINITY;
        }
      }
      send_weights(scores);
    }
  }

  __device__ void score(Scores& scores) {
    multiply<0, S::kOwnBlocks>(scores);
    if constexpr (S::kHelped) add_help(scores);
    scale(scores);
  }

  // See Dsv32Cache. A shifted score gives the weight that is sent, and the total counts the true one.
  __device__ void shift(Scores& scores, int sign) const {
    if constexpr (KeptScales<S>::kShifts) {
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i) scores[i / 4][i % 4] += sign * kept_.exponents[i % 4 / 2];
    }
  }

  __device__ float unshifted(float weight, int half) const {
    if constexpr (KeptScales<S>::kShifts) return weight * power_of_two(-kept_.exponents[half]);
    return weight;
  }

  // A token's own scale goes into its score, and into its weight on behalf of its value.
  __device__ float with_token_scale(float value, int half) const {
    return S::Tile::kScaled || kSharesScale ? value * token_scales_[half] : value;
  }

  template <int FirstBlock, int Blocks>
  __device__ void multiply(Scores& scores) {
    const uint32_t tile = tile_address<S>(shared_, stage_.index);
    if constexpr (FirstBlock == 0) read_token_scales(tile);
    if (has_tokens()) {
      ptx::pin(scores);
      if constexpr (S::kReadsKeysInPlace) {
        multiply_keys_in_place<S>(scores, shared_, __shfl_sync(ptx::kAllLanes, tile, 0));
      } else {
        if constexpr (S::kDecodesOnce) messages_.await_empty(shared_);
        decode_and_multiply_keys<S, FirstBlock, Blocks>(
            scores, shared_, tile, 16 * warp_, [&](int step, const ptx::Fragment& keys) {
              if constexpr (S::kDecodesOnce) shared_.decoded[messages_.index()].keep(16 * warp_, step, keys);
              if (S::kWide && step == kReleasingStep) held_.release();
            });
        if constexpr (S::kPacked && FirstBlock == 0) kept_.read(tile, 16 * warp_);
      }
      ptx::pin(scores);
    }
    (S::kReadsKeysInPlace ? shared_.tile_scored : shared_.tile_empty)[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ void read_token_scales(uint32_t tile) {
    if constexpr (kSharesScale) token_scales_[0] = token_scales_[1] = shared_.notes[stage_.index].share;
    if constexpr (S::Tile::kScaled) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        token_scales_[i] =
            ptx::shared_at<float>(tile + S::Tile::token_scale_offset(16 * warp_ + lane_ / 4 + 8 * i));
    }
  }

  // The second warpgroup's part.
  __device__ void help(const Segment& segment) {
    if constexpr (S::kHelped) {
      for_each_tile<S>(args_, shared_, shared_.tile_full, stage_, segment, [&] {
        Scores scores = {};
        multiply<S::kOwnBlocks, S::kBlocks - S::kOwnBlocks>(scores);
        shared_.help_empty.wait(help_parity_ ^ 1);
#pragma unroll
        for (int i = 0; i < kGroups; ++i) {
          shared_.help[i][thread_ % kGroupThreads] = {scores[i][0], scores[i][1], scores[i][2], scores[i][3]};
        }
        shared_.help_full.arrive();
        help_parity_ ^= 1;
        messages_.pass();
      });
      messages_.pass();  // past the destinations
    }
  }

  __device__ void add_help(Scores& scores) {
    shared_.help_full.wait(help_parity_);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const float4 part = shared_.help[i][thread_];
      scores[i][0] += part.x;
      scores[i][1] += part.y;
      scores[i][2] += part.z;
      scores[i][3] += part.w;
    }
    shared_.help_empty.arrive();
    help_parity_ ^= 1;
  }

  // To base 2. The product is rounded here, so that a huge score still equals the maximum made from it.
  __device__ void scale(Scores& scores) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float2 scales = reinterpret_cast<const float2&>(shared_.row_scales[row_of(group)]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[group][i];
        const float factor = i % 2 == 0 ? scales.x : scales.y;
        if constexpr (KeptScales<S>::kShifts) {
          score = __fmaf_rn(score, factor, kept_.exponents[i / 2]);
        } else {
          score = __fmul_rn(with_token_scale(score, i / 2), factor);
        }
      }
    }
  }

  // One comparison a score, since several become branches, which at 32 rows take as long as the product.
  __device__ void mask(Scores& scores, int begin) const {
    const uint32_t token = begin + 16 * warp_ + lane_ / 4;
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      const TokenSpan span = shared_.row_spans[row_of(i / 4) + i % 2];
      if (token + i % 4 / 2 * 8 - span.first >= (has_tokens() ? span.count : 0))
        scores[i / 4][i % 4] = -INFINITY;
    }
  }

  __device__ void subtract_references(const Scores& scores, Scores& exponents) const {
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i)
      exponents[i / 4][i % 4] = scores[i / 4][i % 4] - references_[i / 4][i % 2];
  }

  __device__ void send_weights(const Scores& scores) {
    Scores exponents;
    subtract_references(scores, exponents);
    Message& message = S::kDecodesOnce ? shared_.messages[messages_.index()] : messages_.await_empty(shared_);
    const bool rescaled = S::SoftmaxBarrier::any(any_outgrows(exponents));
    if (__builtin_expect(rescaled, 0)) {
      raise_references(scores, message);
      subtract_references(scores, exponents);
    }
#pragma unroll
    for (int part = 0; part < kGroups / 2; ++part) store_weights(exponents, part, message);
    if constexpr (S::kPacked) {
      if (has_tokens()) kept_.send(ptx::shared_address(message.value_scales), 16 * warp_);
    }
    if (thread_ == 0) message.rescaled = rescaled;
    if constexpr (!S::kWide) return messages_.send(shared_);
    held_.hold(shared_.message_full[messages_.index()]);
    messages_.pass();
  }

  // For 16 rows. A warp's pairs for eight tokens and eight rows are one core matrix as they stand.
  __device__ void store_weights(const Scores& exponents, int part, Message& message) {
    ptx::Fragment pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int group = 2 * part + i % 2;
      const float even = ptx::fast_exp2(exponents[group][i / 2 * 2]);
      const float odd = ptx::fast_exp2(exponents[group][i / 2 * 2 + 1]);
      sums_[group][0] += unshifted(even, i / 2);
      sums_[group][1] += unshifted(odd, i / 2);
      pairs[i] = ptx::pack_pair(S::kBf16, with_token_scale(even, i / 2), with_token_scale(odd, i / 2));
    }
    const uint32_t cores = ptx::shared_address(message.weights) + 2 * part * 128;
    if constexpr (Engine::kHopper) {
      ptx::store_matrices<false>(cores + threadIdx.x / 16 % 8 * kGroups * 128 + threadIdx.x % 16 * 16, pairs);
    } else if (has_tokens()) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::shared_at<uint32_t>(cores + ((2 * warp_ + i / 2) * kGroups + i % 2) * 128 + 4 * lane_) =
            pairs[i];
    }
  }

  // Reduces each row over this warp's tokens into table[row][warp].
  template <typename Combine>
  __device__ void reduce_rows(float (&values)[kGroups][2], float (*table)[kScoreWarps],
                              Combine&& combine) const {
#pragma unroll
    for (int lanes = 4; lanes < 32; lanes *= 2) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        values[i / 2][i % 2] =
            combine(values[i / 2][i % 2], __shfl_xor_sync(ptx::kAllLanes, values[i / 2][i % 2], lanes));
      }
    }
    if (lane_ >= 4) return;
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) table[row_of(i / 2) + i % 2][warp_] = values[i / 2][i % 2];
  }

  __device__ void raise_references(const Scores& scores, Message& message) {
    float peaks[kGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i)
      peaks[i / 2][i % 2] = fmaxf(scores[i / 2][i % 2], scores[i / 2][i % 2 + 2]);
    reduce_rows(peaks, shared_.warp_peaks, [](float a, float b) { return fmaxf(a, b); });
    S::SoftmaxBarrier::sync();
    float rescales[kGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const float4 warps = reinterpret_cast<const float4&>(shared_.warp_peaks[row_of(i / 2) + i % 2]);
      const float peak = fmaxf(fmaxf(warps.x, warps.y), fmaxf(warps.z, warps.w));
      const float low = fminf(fminf(warps.x, warps.y), S::kTokens > 32 ? fminf(warps.z, warps.w) : peak);
      rescales[i / 2][i % 2] = raise_reference<S::kBf16>(references_[i / 2][i % 2], peak, low);
      sums_[i / 2][i % 2] *= rescales[i / 2][i % 2];
    }
    if (thread_ >= 4) return;
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) message.rescales[row_of(i / 2) + i % 2] = rescales[i / 2][i % 2];
  }

  __device__ void send_destinations(const Segment segment) {
    reduce_rows(sums_, shared_.warp_sums, [](float a, float b) { return a + b; });
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      if (thread_ < 4) shared_.references[row_of(i / 2) + i % 2] = references_[i / 2][i % 2];
    }
    Message& message = messages_.await_empty(shared_);
    S::SoftmaxBarrier::sync();
    if (thread_ < S::kRows) {
      const float4 warps = reinterpret_cast<const float4&>(shared_.warp_sums[thread_]);
      message.destinations.set(args_, segment, row_tile_of(args_, segment.sequence), thread_,
                               shared_.references[thread_], (warps.x + warps.y) + (warps.z + warps.w),
                               S::Cache::kDecodedScale, scale_of_tiles<S>(args_));
    }
    messages_.send(shared_);
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  int warp_;
  int lane_;
  ptx::RingCursor stage_;
  MessageSender<S> messages_;
  uint32_t help_parity_ = 0;
  HeldArrival held_;
  float token_scales_[2];
  KeptScales<S> kept_{};
  float references_[kGroups][2];
  float sums_[kGroups][2];  // over this thread's tokens only
};

}  // namespace mla::fused::latent
