// Where the rows of a segment go.
#pragma once

#include "kernels/cuda/common/results.cuh"
#include "kernels/cuda/mla/rows.cuh"

namespace mla::fused::latent {

enum class Packing : uint8_t { kFp16, kBf16, kFp16WithRange };

// What the score warps work out at a segment's end, while the value warps are still on its last tile.
template <int Rows, int Panels, mla_kv_format Format>
struct Destinations {
  uint4* rows[Rows];  // null for padding
  float factors[Rows];
  int panel_stride;  // in packets
  Packing packing;

  // Also writes the row's log-sum-exp. A partial result leaves the cache's scale to the merge, so that it
  // fits its 16-bit type.
  template <typename Args>
  __device__ void set(const Args& args, const Segment& segment, RowTile tile, int row, float reference,
                      float total, float decoded_scale, float cache_scale) {
    const bool whole = segment.splits == 1;
    const float lse = reference + __log2f(total);
    float with_sink = total;
    if (row == 0) {
      panel_stride = segment.splits * kUnitPackets;
      if (whole) {
        packing = args.q_is_bf16 ? Packing::kBf16 : Packing::kFp16;
      } else {
        packing = partials_have_ranges(Format, args.q_is_bf16) ? Packing::kFp16WithRange : Packing::kFp16;
      }
    }
    if (row >= tile.count) {
      rows[row] = nullptr;
    } else if (whole) {
      const OutputRow output(args, segment.sequence.q_begin, tile.first + row);
      rows[row] = output.packets;
      output.set_lse(lse);
      with_sink += output.sink_weight(args, reference);
    } else {
      const PartialResults partial(args, segment.first_slot, segment.splits);
      const int unit = row * Panels * segment.splits + segment.split;
      rows[row] = partial.packets + unit * kUnitPackets;
#pragma unroll
      for (int panel = 0; panel < Panels; ++panel) {
        ptx::store_coherent(partial.lses + unit + panel * segment.splits, __float_as_uint(lse));
      }
    }
    factors[row] =
        total == 0 ? 0 : __fdividef(decoded_scale * (whole ? cache_scale : partial_gain(Format)), with_sink);
  }
};

}  // namespace mla::fused::latent
