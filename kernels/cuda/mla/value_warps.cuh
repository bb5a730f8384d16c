// The warps that sum weighted values. Each owns one panel of the output for all query rows.
#pragma once

#include "kernels/cuda/common/merge.cuh"
#include "kernels/cuda/mla/block_pipeline.cuh"
#include "kernels/cuda/mla/query_loader.cuh"
#include "kernels/cuda/mla/start.cuh"

namespace mla::fused::latent {

template <typename S>
class ValueWarps {
  using Engine = typename S::ValueEngine;
  using Message = typename S::Message;
  using RowDestinations = Destinations<S::kRows, S::kValueWarps, S::Cache::kFormat>;
  using Weights = typename Engine::template Operand<S::kRows, S::kScoresByRow ? ptx::Major::kDepth
                                                                              : ptx::Major::kColumns>;
  static constexpr int kSteps = S::kTokens / 16;
  static constexpr int kGroups = S::kRows / 8;
  static constexpr int kParts = kPanelColumns / 16;

 public:
  __device__ ValueWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args), shared_(shared), thread_(thread), panel_(own_panel(thread)), lane_(thread % 32) {}

  __device__ void run() {
    walk_plan<S, !S::kScoreWarpsCheckPlan, S::kValueThreads>(
        args_, thread_, [&](const Segment& segment, [[maybe_unused]] RowTile rows, int /*index*/) {
          // The score warps were done with the last Q before they sent its destinations.
          if constexpr (S::kValueWarpsBringQuery)
            QueryLoader<S>(args_, shared_, ptx::unhoisted(thread_)).load(segment, rows);
#pragma unroll
          for (int i = 0; i < kParts * kGroups * 4; ++i) sums_[i / 4 / kGroups][i / 4 % kGroups][i % 4] = 0;
          add_tiles(segment);
          const auto& destinations = await_message().destinations;
          if (partials_have_ranges(S::Cache::kFormat, true) &&
              destinations.packing == Packing::kFp16WithRange) {
            finish<Packing::kFp16WithRange>(destinations);
          } else if (S::kBf16 || destinations.packing == Packing::kBf16) {
            finish<Packing::kBf16>(destinations);
          } else {
            finish<Packing::kFp16>(destinations);
          }
          release_message();
        });
  }

 private:
  // Where the panels differ in their code, the shuffle tells the compiler that a warp takes one branch.
  __device__ static int own_panel(int thread) {
    return S::Cache::kFormat == MLA_KV_FP8_DSV4 ? __shfl_sync(ptx::kAllLanes, thread / 32, 0) : thread / 32;
  }

  __device__ int row_of(int group) const { return 8 * group + 2 * (lane_ % 4); }

  __device__ const Message& await_message() const {
    shared_.message_full[message_.index].wait(message_.parity);
    return shared_.messages[message_.index];
  }

  __device__ void release_message() {
    shared_.message_empty[message_.index].arrive();
    message_.advance(S::kMessages);
  }

  __device__ auto values_of_tile() const {
    using Values = typename S::Cache::template Values<typename S::Tile>;
    const uint32_t tile = tile_address<S>(shared_, stage_.index);
    if constexpr (S::kPacked) {
      return Values(tile, panel_, ptx::shared_address(shared_.messages[message_.index].value_scales));
    } else {
      return Values(tile, panel_);
    }
  }

  __device__ void release_stage() {
    // An arrival can overtake ldmatrix, and then so could TMA. wgmma has waited for what it multiplies.
    if (!Engine::kHopper) ptx::publish_to_async_proxy();
    shared_.tile_empty[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ void add_tiles(const Segment& segment) {
    if constexpr (S::kDecodesOnce) {
      for (int left = segment.token_end - segment.token_begin; left > 0; left -= S::kTokens) {
        add_halves([&](int step, int block) {
          return shared_.decoded[message_.index].read(16 * step, 2 * panel_ + block);
        });
      }
    } else if constexpr (S::kReadsKeysInPlace) {
      for_each_tile<S>(args_, shared_, shared_.tile_scored, stage_, segment, [&] { hold_and_add_tile(); });
    } else {
      for_each_tile<S>(args_, shared_, shared_.tile_full, stage_, segment, [&] { decode_and_add_tile(); });
    }
  }

  // Returns their address, once the sums are ready for them.
  __device__ uint32_t await_weights() {
    const Message& message = await_message();
    if (Engine::kHopper) ptx::publish_to_async_proxy();  // The score warps have less time for it.
    if (message.rescaled) rescale(message);
    return ptx::shared_address(message.weights);
  }

  __device__ void add_block(int block, const ptx::Fragment (&fragments)[2], const Weights& weights) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      Engine::template multiply<S::Cache::kValueType>(sums_[2 * block + i], fragments[i], weights);
  }

  // For values that need no decoding.
  template <typename Read>
  __device__ void add_halves(Read&& read) {
    const uint32_t address = await_weights();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Weights weights(address, step);
      const HalfBlock blocks[2] = {read(step, 0), read(step, 1)};
#pragma unroll
      for (int block = 0; block < 2; ++block) add_block(block, blocks[block].halves, weights);
    }
    release_message();
  }

  // The values are read during the softmax, when shared memory is idle, and the stage is free that much
  // sooner.
  __device__ void hold_and_add_tile() {
    const auto values = values_of_tile();
    HalfBlock blocks[kSteps][2];
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) blocks[i / 2][i % 2] = values.read(i / 2 * 16, i % 2);
    release_stage();
    add_halves([&](int step, int block) { return blocks[step][block]; });
  }

  __device__ void decode_and_add_tile() {
    constexpr int kBatch = S::kShortOfRegisters ? 1 : 2;
    auto values = values_of_tile();
    const uint32_t weights = await_weights();
#pragma unroll
    for (auto& part : sums_) ptx::pin(part);
    multiply_blocks<Engine, 2 * kSteps, kBatch, 2, S::kValuesReadAhead>(
        [&](int block) { return values.read(block / 2 * 16, block % 2); },
        [&](int block, const ptx::Fragment(&fragments)[2]) {
          add_block(block % 2, fragments, Weights(weights, block / 2));
        });
#pragma unroll
    for (auto& part : sums_) ptx::pin(part);
    release_stage();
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

  // One of this thread's eight columns of a group's even or odd row.
  __device__ float sum_at(int group, int row, int column) const {
    return sums_[column / 2][group][column % 2 * 2 + row];
  }

  // The lanes that share a row trade 16-bit values, so they need the same range.
  __device__ void find_ranges(const RowDestinations& destinations, RangePair (&ranges)[kGroups]) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float2 factors = reinterpret_cast<const float2&>(destinations.factors[row_of(group)]);
      ranges[group] = {bound_of<8>([&](int j) { return sum_at(group, 0, j); }) * factors.x,
                       bound_of<8>([&](int j) { return sum_at(group, 1, j); }) * factors.y};
    }
#pragma unroll
    for (int lanes = 4; lanes < 32; lanes *= 2) {
#pragma unroll
      for (RangePair& pair : ranges) pair.widen_to_lane(lanes);
    }
  }

  template <Packing How>
  __device__ void finish(const RowDestinations& destinations) {
    constexpr bool kRanged = How == Packing::kFp16WithRange;
    RangePair ranges[kGroups];
    if constexpr (kRanged) find_ranges(destinations, ranges);
    const int column = panel_ * destinations.panel_stride + packet_in_panel();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float2 factors = reinterpret_cast<const float2&>(destinations.factors[row_of(group)]);
      uint4* const rows[2] = {destinations.rows[row_of(group)], destinations.rows[row_of(group) + 1]};
      uint4 packets[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float factor = i == 0 ? factors.x : factors.y;
        if constexpr (kRanged) factor = ranges[group][i].fitted(factor);
        float values[8];
#pragma unroll
        for (int j = 0; j < 8; ++j) values[j] = sum_at(group, i, j) * factor;
        packets[i] = gather_columns(ptx::pack_eight(How == Packing::kBf16, values));
        if constexpr (kRanged) packets[i] = ranges[group][i].mark(packets[i]);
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
    if (run_log2() == 0) {
      const uint32_t halves = (lane_ & 4) != 0 ? 0x3276 : 0x5410;
#pragma unroll
      for (uint32_t& word : words) word = __byte_perm(word, __shfl_xor_sync(ptx::kAllLanes, word, 4), halves);
    }
    if constexpr (S::Cache::kValueRun <= 2) exchange_words(words, 1, 8 >> run_log2());
    exchange_words(words, 2, 16 >> run_log2());
    return {words[0], words[1], words[2], words[3]};
  }

  __device__ int packet_in_panel() const {
    const int g = lane_ / 4;
    return (g >> (3 - run_log2()) | g << run_log2()) % 8;
  }

  __device__ int run_log2() const {
    if constexpr (S::Cache::kFormat == MLA_KV_FP8_DSV4) return panel_ == S::Cache::kTailPanel ? 0 : 1;
    return S::Cache::kValueRun / 2;
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  int panel_;
  int lane_;
  ptx::RingCursor stage_;
  ptx::RingCursor message_;
  ptx::Accumulator<S::kRows> sums_[kParts];
};

}  // namespace mla::fused::latent
