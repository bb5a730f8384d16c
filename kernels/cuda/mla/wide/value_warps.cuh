// Two warpgroups, each with half the columns of the output.
#pragma once

#include "kernels/cuda/mla/start.cuh"
#include "kernels/cuda/mla/wide/shape.cuh"

namespace mla::fused::latent::wide {

template <typename S>
class ValueWarps {
  using Engine = typename S::Engine;
  using Tile = typename S::Tile;
  static constexpr int kPanels = S::kValuePanels / 2;
  static constexpr int kPartColumns = 128;
  static constexpr int kParts = kPanels * kPanelColumns / kPartColumns;
  static constexpr int kPartGroups = kPartColumns / 8;

 public:
  __device__ ValueWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args),
        shared_(shared),
        thread_(thread),
        first_panel_(__shfl_sync(ptx::kAllLanes, thread / kGroupThreads * kPanels, 0)) {}

  __device__ void run() {
    walk_plan<S, !S::kScoreWarpsCheckPlan, S::kValueThreads>(
        args_, thread_, [&](const Segment& segment, RowTile /*rows*/, int /*index*/) {
#pragma unroll 1
          for (int row = 0; row < S::kRows; row += S::kTokens) {
            shared_.tile_scored[stage_.index].wait(stage_.parity);  // Q
            release_stage();
          }
#pragma unroll
          for (int i = 0; i < kParts * kPartGroups * 4; ++i)
            sums_[i / 4 / kPartGroups][i / 4 % kPartGroups][i % 4] = 0;
          for_each_tile<S>(args_, shared_, shared_.tile_scored, stage_, segment, [&] { add_tile(); });
          finish();
        });
  }

 private:
  __device__ void release_stage() {
    shared_.tile_empty[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ void add_tile() {
    ptx::publish_to_async_proxy();  // the weights
    const float* rescales = shared_.rescales[stage_.index] + first_own_row();
    const float factors[2] = {rescales[0], rescales[8]};
    if (__any_sync(ptx::kAllLanes, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kParts * kPartGroups * 4; ++i)
        sums_[i / 4 / kPartGroups][i / 4 % kPartGroups][i % 4] *= factors[i % 4 / 2];
    }
    const uint32_t tile = tile_address<S>(shared_, stage_.index);
    const uint64_t values = ptx::matrix_descriptor(tile + first_panel_ * Tile::kPanelBytes, Tile::kPanelBytes,
                                                   1024, ptx::Swizzle::k128Bytes);
#pragma unroll
    for (auto& part : sums_) ptx::pin(part);
    Engine::begin();
#pragma unroll
    for (int i = 0; i < S::kTokens / 16 * kParts; ++i) {
      const int step = i / kParts;
      Engine::template multiply_shared<S::Cache::kValueType, ptx::Major::kColumns>(
          sums_[i % kParts], core_descriptor(tile + S::kValuePanels * Tile::kPanelBytes, step),
          ptx::further(values, i % kParts * kPartColumns / kPanelColumns * Tile::kPanelBytes + step * 2048));
    }
    Engine::commit();
    Engine::template wait<0>();
#pragma unroll
    for (auto& part : sums_) ptx::pin(part);
    release_stage();
  }

  // Q and the cache have one type here.
  __device__ void finish() {
    shared_.destinations_full.wait(segment_parity_);
    if (S::kBf16 && shared_.destinations.packing == Packing::kFp16WithRange) {
      write<Packing::kFp16WithRange>();
    } else {
      write<S::kBf16 ? Packing::kBf16 : Packing::kFp16>();
    }
    shared_.destinations_empty.arrive();
    segment_parity_ ^= 1;
  }

  // The same for the four lanes that share a row.
  __device__ RangePair find_ranges() const {
    const auto bound = [&](int half) {
      return bound_of<2 * kParts * kPartGroups>(
                 [&](int i) { return sums_[i / 2 / kPartGroups][i / 2 % kPartGroups][2 * half + i % 2]; }) *
             shared_.destinations.factors[first_own_row() + 8 * half];
    };
    RangePair ranges(bound(0), bound(1));
    ranges.widen_to_lane(1);
    ranges.widen_to_lane(2);
    return ranges;
  }

  // Four lanes share 32 columns of a row in pairs, and trade them until each has a packet.
  template <Packing How>
  __device__ void write() const {
    constexpr bool kRanged = How == Packing::kFp16WithRange;
    const auto& destinations = shared_.destinations;
    RangePair ranges;
    if constexpr (kRanged) ranges = find_ranges();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint4* row = destinations.rows[first_own_row() + 8 * half];
      float factor = destinations.factors[first_own_row() + 8 * half];
      if constexpr (kRanged) factor = ranges[half].fitted(factor);
#pragma unroll
      for (int group = 0; group < kParts * kPartGroups; group += 4) {
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* pair = &sums_[group / kPartGroups][group % kPartGroups + i][2 * half];
          words[i] = ptx::pack_pair(How == Packing::kBf16, pair[0] * factor, pair[1] * factor);
        }
        exchange_words(words, 1, 1);
        exchange_words(words, 2, 2);
        const int packet = (first_panel_ + group / kUnitPackets) * destinations.panel_stride +
                           group % kUnitPackets + thread_ % 4;
        uint4 packed{words[0], words[1], words[2], words[3]};
        if constexpr (kRanged) packed = ranges[half].mark(packed);
        if (row != nullptr) ptx::store_coherent(row + packet, packed);
      }
    }
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  int first_panel_;
  ptx::RingCursor stage_;
  uint32_t segment_parity_ = 0;
  ptx::Accumulator<kPartColumns> sums_[kParts];
};

}  // namespace mla::fused::latent::wide
