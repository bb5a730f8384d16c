// The warps that sum weighted values. Each owns one panel of the output for all query rows.
#pragma once

#include "kernels/cuda/fused/block_pipeline.cuh"
#include "kernels/cuda/fused/merge.cuh"
#include "kernels/cuda/fused/query_loader.cuh"

namespace mla::fused {

template <typename S>
class ValueWarps {
  using Engine = typename S::ValueEngine;
  using Message = typename S::Message;
  static constexpr int kGroups = S::kRows / 8;
  static constexpr int kParts = kPanelColumns / 16;
  static constexpr int kRunLog2 = S::Cache::kValueRun / 2;

 public:
  __device__ ValueWarps(const Arguments& args, typename S::Shared& shared, int thread)
      : args_(args), shared_(shared), thread_(thread), panel_(thread / 32), lane_(thread % 32) {}

  __device__ void run() {
    for_each_segment(args_, [&](const Segment& segment, [[maybe_unused]] RowTile rows, int /*index*/) {
      // The score warps were done with the last Q before they sent its destinations.
      if constexpr (S::kWide)
        QueryLoader<S>(args_, shared_, thread_)
            .load(segment, rows, cache_scale(S::Cache::kFormat, args_.tensors));
#pragma unroll
      for (int i = 0; i < kParts * kGroups * 4; ++i) sums_[i / 4 / kGroups][i / 4 % kGroups][i % 4] = 0;
      for (int left = segment.token_end - segment.token_begin; left > 0; left -= S::kTokens) add_tile();
      const auto& destinations = await_message().destinations;
      destinations.is_bf16 ? finish<true>(destinations) : finish<false>(destinations);
      release_message();
    });
  }

 private:
  __device__ int row_of(int group) const { return 8 * group + 2 * (lane_ % 4); }

  __device__ const Message& await_message() const {
    shared_.message_full[message_.index].wait(message_.parity);
    return shared_.messages[message_.index];
  }

  __device__ void release_message() {
    shared_.message_empty[message_.index].arrive();
    message_.advance(S::kMessages);
  }

  __device__ void add_tile() {
    constexpr int kBatch = S::kShortOfRegisters ? 1 : 2;
    shared_.tile_full[stage_.index].wait(stage_.parity);
    typename S::Cache::template Values<typename S::Tile> values(shared_.tile_address(stage_.index), panel_);
    const Message& message = await_message();
    if (message.rescaled) rescale(message);
    const uint32_t weights = ptx::shared_address(message.weights);
#pragma unroll
    for (auto& part : sums_) ptx::pin(part);
    multiply_blocks<Engine, S::kTokens / 16 * 2, kBatch, 2, !S::kWide>(
        [&](int block) { return values.read(block / 2 * 16, block % 2); },

        [&](int block, const ptx::Fragment(&fragments)[2]) {
          const typename Engine::template Operand<S::kRows, ptx::Major::kColumns> operand(weights, block / 2);
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            Engine::template multiply<S::Cache::kValueType>(sums_[block % 2 * 2 + i], fragments[i], operand);
          }
        });
#pragma unroll
    for (auto& part : sums_) ptx::pin(part);
    shared_.tile_empty[stage_.index].arrive();
    stage_.advance(args_.stages);
    release_message();
  }

  __device__ void rescale(const Message& message) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float2 factors = reinterpret_cast<const float2&>(message.rescales[row_of(group)]);
#pragma unroll
      for (int i = 0; i < 4 * kParts; ++i) sums_[i / 4][group][i % 4] *= i % 2 == 0 ? factors.x : factors.y;
    }
  }

  template <bool Bf16>
  __device__ void finish(const Destinations<S::kRows, S::kValueWarps>& destinations) {
    const int column = panel_ * destinations.panel_stride + packet_in_panel();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float2 factors = reinterpret_cast<const float2&>(destinations.factors[row_of(group)]);
      uint4* const rows[2] = {destinations.rows[row_of(group)], destinations.rows[row_of(group) + 1]};
      uint4 packets[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float values[8];
#pragma unroll
        for (int j = 0; j < 8; ++j)
          values[j] = sums_[j / 2][group][j % 2 * 2 + i] * (i == 0 ? factors.x : factors.y);
        packets[i] = gather_columns(ptx::pack_eight(Bf16, values));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (rows[i] != nullptr) ptx::store_coherent(rows[i] + column, packets[i]);
      }
    }
  }

  // A thread's eight columns of a row come in runs of kValueRun. Swapping the high bits of a value's index
  // with the low bits of lane / 4 gives each thread eight adjacent columns: packet_in_panel().
  __device__ uint4 gather_columns(uint4 packet) const {
    uint32_t words[4] = {packet.x, packet.y, packet.z, packet.w};
    if constexpr (kRunLog2 == 0) {
      const uint32_t halves = (lane_ & 4) != 0 ? 0x3276 : 0x5410;
#pragma unroll
      for (uint32_t& word : words) word = __byte_perm(word, __shfl_xor_sync(ptx::kAllLanes, word, 4), halves);
    }
    if constexpr (kRunLog2 <= 1) exchange_words(words, 1, 8 >> kRunLog2);
    exchange_words(words, 2, 16 >> kRunLog2);
    return {words[0], words[1], words[2], words[3]};
  }

  __device__ int packet_in_panel() const {
    const int g = lane_ / 4;
    return (g >> (3 - kRunLog2) | g << kRunLog2) % 8;
  }

  const Arguments& args_;
  typename S::Shared& shared_;
  int thread_;
  int panel_;
  int lane_;
  ptx::RingCursor stage_;
  ptx::RingCursor message_;
  ptx::Accumulator<S::kRows> sums_[kParts];
};

}  // namespace mla::fused
