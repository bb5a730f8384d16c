// The score warps for 64 rows at precision `fast`. K needs no decoding, so wgmma reads it from the tile, with
// query rows as the rows. Values do need it, and go to the ordinary value warps.
#pragma once

#include "kernels/cuda/mla/key_product.cuh"
#include "kernels/cuda/mla/message_sender.cuh"
#include "kernels/cuda/mla/start.cuh"
#include "kernels/cuda/mla/wide/row_softmax.cuh"

namespace mla::fused::latent::wide {

template <typename S>
class Fp8ScoreWarps {
  using Message = typename S::Message;
  using Scores = ptx::Accumulator<S::kTokens>;

 public:
  __device__ Fp8ScoreWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args), shared_(shared), thread_(thread) {}

  __device__ void run() {
    walk_plan<S, S::kScoreWarpsCheckPlan, S::kScoreThreads>(
        args_, thread_, [&](const Segment& segment, RowTile /*rows*/, int index) {
          S::QueryBarrier::sync();
          softmax_.start();
          score_tiles(segment.token_begin, segment.token_end);
          softmax_.finish(args_, segment_at<S>(args_, index), await_message().destinations);
          messages_.send(shared_);
        });
  }

 private:
  __device__ void score_tiles(int begin, int end) {
    const Seen open = seen_by_all(shared_.row_spans);
    const float2 factors{shared_.row_scales[first_own_row()], shared_.row_scales[first_own_row() + 8]};
    for (; begin < end; begin += S::kTokens) {
      shared_.tile_full[stage_.index].wait(stage_.parity);
      if (!is_boxed<S>(args_, begin, end)) ptx::publish_to_async_proxy();
      Scores scores = {};
      multiply(scores);
      softmax_.scale(scores, factors);
      const auto weights = softmax_.cap_mask_and_take(scores, args_.soft_cap, shared_.row_spans, open, begin);
      Message& message = await_message();
      weights.store_rescales(message.rescales);
      // Each warp has a byte of the flag.
      if (thread_ % 32 == 0) reinterpret_cast<uint8_t*>(&message.rescaled)[thread_ / 32] = weights.rescaled;
      weights.store(ptx::shared_address(message.weights));
      messages_.send(shared_);
    }
  }

  __device__ void multiply(Scores& scores) {
    ptx::pin(scores);
    multiply_keys_in_place<S>(scores, shared_, tile_address<S>(shared_, stage_.index));
    ptx::pin(scores);
    shared_.tile_empty[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ Message& await_message() const {
    Message& message = messages_.await_empty(shared_);
    __syncwarp();
    return message;
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  ptx::RingCursor stage_;
  MessageSender<S> messages_;
  RowSoftmax<S> softmax_;
};

}  // namespace mla::fused::latent::wide
