// Joins the results that a team's warps left in shared memory, and sends them to the output or among their
// sequence's partial results. Four lanes of each teammate share a row.
#pragma once

#include "kernels/cuda/gqa/shape.cuh"

namespace mla::gqa {

template <typename S>
class TeamResults {
  static constexpr int kPackets = S::kVDim / 8;
  static constexpr int kUnit = fused::kUnitPackets;
  static constexpr int kBarrier = fused::MergeAgenda::kMergeBarrier + 1;

 public:
  __device__ TeamResults(const typename S::Args& args, const Shared& shared, int thread)
      : args_(args),
        shared_(shared),
        place_(args.layout, thread),
        size_(1 << args.layout.team_log2),
        lane_(thread % 32),
        row_(lane_ / 4) {}

  __device__ void meet() const {
    __syncwarp();
    if (size_ > 1) ptx::sync_threads<kBarrier>(32 * args_.layout.warps());
  }

  // A partial result leaves the cache's scale to the merge, so that it fits its 16-bit type.
  __device__ void send(const Segment& segment, RowTile rows, float cache_scale) const {
    if (size_ == 1 && segment.splits > 1) return forward(segment, rows);
    const int row = place_.cta_row(args_.layout, row_);
    if (row >= rows.count) return;
    Destination to{.whole = segment.splits == 1};
    if (to.whole) {
      const fused::OutputRow output(args_, segment.sequence.q_begin, rows.first + row);
      to.packets = output.packets;
      to.lses = reinterpret_cast<uint32_t*>(output.lse);
      if (fused::sinks_of(args_) != nullptr) to.sink = args_.tensors.sinks[output.head] * fused::kLog2e;
    } else {
      const fused::PartialResults partial(args_, segment.first_slot, segment.splits);
      to.packets = partial.packets + unit_of(segment, row, 0) * kUnit;
      to.lses = partial.lses + unit_of(segment, row, 0);
    }
    // Loops of unknown length would take twice as long, which a short call feels.
    if (size_ == 4) {
      join<4>(to, segment.splits, cache_scale);
    } else if (size_ == 2) {
      join<2>(to, segment.splits, cache_scale);
    } else if (size_ == 1) {
      join<1>(to, segment.splits, cache_scale);
    } else if constexpr (S::kMostWarps == 8) {
      join<8>(to, segment.splits, cache_scale);
    }
  }

 private:
  // A row's first panel.
  struct Destination {
    bool whole;
    uint4* packets;
    uint32_t* lses;          // may be null for the output
    float sink = -INFINITY;  // in base 2
  };

  __device__ bool has_ranges() const {
    return fused::partials_have_ranges(S::Cache::kFormat, args_.q_is_bf16);
  }

  __device__ static int unit_of(const Segment& segment, int row, int panel) {
    return (row * S::kPanels + panel) * segment.splits + segment.split;
  }

  // A lone warp's partial result needs no joining. Eight lanes share a row, so that they store whole lines.
  __device__ void forward(const Segment& segment, RowTile rows) const {
    const fused::PartialResults partial(args_, segment.first_slot, segment.splits);
    const int row = place_.cta_row(args_.layout, row_);
    for (int panel = lane_ % 4; row < rows.count && panel < S::kPanels; panel += 4)
      ptx::store_coherent(partial.lses + unit_of(segment, row, panel), __float_as_uint(lse_of(0)));
    const int packet = lane_ % kUnit;
#pragma unroll 1
    for (int own_row = lane_ / kUnit; own_row < kWarpRows; own_row += 32 / kUnit) {
      const int sent_row = place_.cta_row(args_.layout, own_row);
      if (sent_row >= rows.count) break;
      uint4 packets[S::kPanels];
#pragma unroll
      for (int panel = 0; panel < S::kPanels; ++panel) {
        packets[panel] = packet_of(0, own_row, panel * kUnit + packet);
        if (has_ranges())
          packets[panel] = S::result_range(shared_, place_.warp, own_row).mark(packets[panel]);
      }
#pragma unroll
      for (int panel = 0; panel < S::kPanels; ++panel)
        ptx::store_coherent(partial.packets + unit_of(segment, sent_row, panel) * kUnit + packet,
                            packets[panel]);
    }
  }

  __device__ int warp_of(int mate) const { return place_.warp - place_.teammate + mate; }
  __device__ float lse_of(int mate) const { return shared_.lses[warp_of(mate)][row_]; }

  __device__ uint4 packet_of(int mate, int own_row, int packet) const {
    return ptx::shared_at<uint4>(S::result_address(shared_, warp_of(mate), own_row) + 16 * packet);
  }

  template <int Size>
  __device__ void join(const Destination& to, int splits, float cache_scale) const {
    float weights[Size];
    float peak = -FLT_MAX;
    float total = 0;
#pragma unroll
    for (int mate = 0; mate < Size; ++mate) peak = fmaxf(peak, lse_of(mate));
#pragma unroll
    for (int mate = 0; mate < Size; ++mate) total += weights[mate] = ptx::fast_exp2(lse_of(mate) - peak);
    const float inverse = total == 0 ? 0
                                     : __fdividef(1, fused::sinks_of(args_) == nullptr
                                                         ? total
                                                         : total + ptx::fast_exp2(to.sink - peak));
    const float scale = to.whole ? inverse * cache_scale / fused::partial_gain(S::Cache::kFormat) : inverse;
#pragma unroll
    for (int mate = 0; mate < Size; ++mate)
      weights[mate] *= scale * (has_ranges() ? S::result_range(shared_, warp_of(mate), row_).unit() : 1);

    const int first = 4 * place_.teammate + lane_ % 4;
    const float lse = (peak + __log2f(total)) * (to.whole ? fused::kLn2 : 1);
    const int lse_count = !to.whole ? S::kPanels : to.lses != nullptr ? 1 : 0;
#pragma unroll
    for (int panel = 0; panel < S::kPanels; panel += 4 * Size) {
      if (first + panel < lse_count)
        ptx::store_coherent(to.lses + (first + panel) * splits, __float_as_uint(lse));
    }
#pragma unroll(Size <= 2 ? 2 : 1)
    for (int done = 0; done < kPackets; done += 4 * Size) {
      const uint32_t packet = first + done;
      if (kPackets < 4 * Size && packet >= kPackets) break;
      if (!fused::kIsPlain<typename S::Args> && to.whole && 8 * packet >= args_.extras.v_dim) break;
      float sums[8] = {};
#pragma unroll
      for (int mate = 0; mate < Size; ++mate) {
        float values[8];
        ptx::unpack_eight(false, packet_of(mate, row_, packet), values);
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[i] += weights[mate] * values[i];
      }
      const uint4 packed = !to.whole && has_ranges() ? fused::pack_with_range(sums)
                                                     : ptx::pack_eight(to.whole && args_.q_is_bf16, sums);
      ptx::store_coherent(to.packets + packet / kUnit * splits * kUnit + packet % kUnit, packed);
    }
  }

  const typename S::Args& args_;
  const Shared& shared_;
  const WarpPlace place_;
  int size_;
  uint32_t lane_;
  int row_;
};

}  // namespace mla::gqa
