// Joins the results that a team's warps left in shared memory, and sends them to the output or among their
// sequence's partial results. Four lanes of each teammate share a row.
#pragma once

#include "kernels/cuda/gqa/shape.cuh"

namespace mla::gqa {

template <typename S>
class TeamResults {
  static constexpr int kPackets = S::kDim / 8;
  static constexpr int kUnit = fused::kUnitPackets;
  static constexpr int kBarrier = fused::MergeAgenda::kMergeBarrier + 1;

 public:
  __device__ TeamResults(const Arguments& args, const Shared& shared, const WarpPlace& place)
      : args_(args),
        shared_(shared),
        place_(place),
        size_(1 << args.layout.team_log2),
        row_(threadIdx.x % 32 / 4) {}

  __device__ void meet() const {
    __syncwarp();
    if (size_ > 1) ptx::sync_threads<kBarrier>(32 * args_.layout.warps());
  }

  // A partial result leaves the cache's scale to the merge, so that it fits its 16-bit type.
  __device__ void send(const Segment& segment, RowTile rows, float cache_scale) const {
    if (size_ == 1 && segment.splits > 1) return forward(segment, rows);
    const int row = place_.cta_row(args_.layout, row_);
    if (row >= rows.count) return;
    float peak = -FLT_MAX;
    float total = 0;
    for (int mate = 0; mate < size_; ++mate) peak = fmaxf(peak, lse_of(mate));
    for (int mate = 0; mate < size_; ++mate) total += ptx::fast_exp2(lse_of(mate) - peak);
    const float lse = peak + __log2f(total);
    const float inverse = total == 0 ? 0 : __fdividef(1, total);

    const int first = 4 * place_.teammate + threadIdx.x % 4;
    if (segment.splits == 1) {
      const fused::OutputRow output(args_, segment.sequence.q_begin, rows.first + row);
      if (first == 0) output.set_lse(lse);
#pragma unroll 2
      for (int packet = first; packet < kPackets; packet += 4 * size_) {
        float sums[8] = {};
        join(packet, peak, inverse * cache_scale / fused::partial_gain(S::Cache::kFormat), sums);
        output.packets[packet] = ptx::pack_eight(args_.q_is_bf16, sums);
      }
      return;
    }
    const fused::PartialResults partial(args_, segment.first_slot, segment.splits);
    for (int panel = first; panel < S::kPanels; panel += 4 * size_)
      ptx::store_coherent(partial.lses + unit_of(segment, row, panel), __float_as_uint(lse));
#pragma unroll 1
    for (int packet = first; packet < kPackets; packet += 4 * size_) {
      float sums[8] = {};
      join(packet, peak, inverse, sums);
      ptx::store_coherent(partial.packets + unit_of(segment, row, packet / kUnit) * kUnit + packet % kUnit,
                          has_ranges() ? fused::pack_with_range(sums) : ptx::pack_eight(false, sums));
    }
  }

 private:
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
    for (int panel = threadIdx.x % 4; row < rows.count && panel < S::kPanels; panel += 4)
      ptx::store_coherent(partial.lses + unit_of(segment, row, panel), __float_as_uint(lse_of(0)));
    const int packet = threadIdx.x % kUnit;
#pragma unroll 1
    for (int own_row = threadIdx.x % 32 / kUnit; own_row < kWarpRows; own_row += 32 / kUnit) {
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

  __device__ void join(int packet, float peak, float scale, float (&sums)[8]) const {
#pragma unroll 2
    for (int mate = 0; mate < size_; ++mate) {
      const float unit = has_ranges() ? S::result_range(shared_, warp_of(mate), row_).unit() : 1;
      const float weight = ptx::fast_exp2(lse_of(mate) - peak) * (scale * unit);
      float values[8];
      ptx::unpack_eight(false, packet_of(mate, row_, packet), values);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] += weight * values[i];
    }
  }

  const Arguments& args_;
  const Shared& shared_;
  const WarpPlace& place_;
  int size_;
  int row_;
};

}  // namespace mla::gqa
