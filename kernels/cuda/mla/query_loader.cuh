// Brings a tile of Q into shared memory, in the cache format's type and column order.
//
// fp16 and fp8 have little range, so each row is first scaled by the power of two that puts its largest value
// near the top of it. The row's softmax scale takes that back.
#pragma once

#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/common/results.cuh"
#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent {

template <typename S>
class QueryLoader {
  static constexpr ptx::Element kType = S::Cache::kKeyType;
  static constexpr int kRowsAtOnce = lesser(S::kRows, S::kQueryThreads / 8);
  static constexpr int kPasses = S::kRows / kRowsAtOnce;
  static constexpr int kRowLanes = S::kQueryThreads / kRowsAtOnce;
  static constexpr int kRowChunks = S::kQkDim / 8;
  static constexpr int kChunksEach = ceil_div(kRowChunks, kRowLanes);

 public:
  __device__ QueryLoader(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args), shared_(shared), first_row_(thread / kRowLanes), part_(thread % kRowLanes) {}

  __device__ void load(const Segment& segment, RowTile rows) const {
    if constexpr (S::kFp8Query) {
      if (args_.query_codes != nullptr) return load_codes(segment, rows);
    }
    // All reads start now. A later one would queue behind the tiles, for microseconds.
    static_assert(kPasses <= 2);
    Share share = read(segment.sequence, rows, first_row_);
    const Share next = kPasses > 1 ? read(segment.sequence, rows, first_row_ + kRowsAtOnce) : Share{};
    const float own_scale = query_scale_of(args_);
    if (S::kHelped) S::QueryBarrier::sync();  // The other warpgroup may still be reading the last Q.
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass, share = next) {
      const int row = first_row_ + pass * kRowsAtOnce;
      const int exponent = kType == ptx::Element::kBf16 ? 0 : scaling_exponent(share);
      store(share, row, power_of_two(exponent));
      describe_row(segment, rows, row, own_scale * power_of_two(-exponent));
    }
    publish();
  }

 private:
  __device__ void load_codes(const Segment& segment, RowTile rows) const {
    if (S::kHelped) S::QueryBarrier::sync();
    const int64_t first = int64_t{segment.sequence.q_begin} * args_.heads.value + rows.first;
#pragma unroll 1
    for (int row = first_row_; row < S::kRows; row += kRowsAtOnce) {
      const auto* chunks =
          reinterpret_cast<const uint2*>(args_.query_codes) + (first + row) * (stored_columns<S>(args_) / 8);
#pragma unroll
      for (int i = 0; i < kChunksEach; ++i) {
        const int chunk = i * kRowLanes + part_;
        if (in_row(i))
          S::Cache::store_query(row_address(row), S::kQueryStride, chunk,
                                row < rows.count && is_stored(i) ? chunks[chunk] : uint2{});
      }
      describe_row(segment, rows, row, *args_.query_scale);
    }
    publish();
  }

  __device__ uint32_t row_address(int row) const { return ptx::shared_address(shared_.query) + row * 16; }

  __device__ void describe_row(const Segment& segment, RowTile rows, int row, float scale) const {
    if (part_ != 0) return;
    shared_.row_scales[row] = scale * scale_of_tiles<S>(args_) *
                              (args_.tensors.sm_scale * kLog2e * (S::kPacked ? 1 : S::Cache::kDecodedScale));
    if constexpr (!S::kListed) shared_.row_spans[row] = TokenSpan::of(args_, segment, rows, row);
  }

  __device__ static void publish() {
    ptx::publish_to_async_proxy();
    S::QueryBarrier::sync();
  }

  // One thread's part of a row.
  struct Share {
    uint4 chunks[kChunksEach];
  };

  __device__ bool in_row(int i) const {
    return (i + 1) * kRowLanes <= kRowChunks || i * kRowLanes + part_ < kRowChunks;
  }

  __device__ bool is_stored(int i) const {
    return in_row(i) && has_column<S>(args_, 8 * i * kRowLanes, 8 * part_);
  }

  __device__ Share read_codes(int token, int head) const {
    uint2 codes[kChunksEach] = {};
#pragma unroll
    for (int i = 0; i < kChunksEach; ++i) {
      const uint8_t* first = query_codes(args_.tensors, S::kVDim, token, head, 8 * i * kRowLanes);
      if (is_stored(i)) codes[i] = reinterpret_cast<const uint2*>(first)[part_];
    }
    Share share;
#pragma unroll
    for (int i = 0; i < kChunksEach; ++i) share.chunks[i] = widen_query_codes(codes[i]);
    return share;
  }

  __device__ Share read(const Sequence& sequence, RowTile rows, int row) const {
    Share share{};
    if (row >= rows.count) return share;
    const QueryRow place = query_row(args_, rows.first + row);
    if (has_fp8_query(args_)) return read_codes(sequence.q_begin + place.query, place.head);
    const auto start = [&](int column) {
      return reinterpret_cast<const uint4*>(
          query_address(args_.tensors, S::kVDim, sequence.q_begin + place.query, place.head, column));
    };
    const uint4* latent = start(0) + part_;
    const uint4* rope = start(S::kVDim) + part_;
#pragma unroll
    for (int i = 0; i < kChunksEach; ++i) {
      const int chunk = i * kRowLanes;
      if (is_stored(i)) share.chunks[i] = chunk < S::kVDim / 8 ? latent[chunk] : rope[chunk - S::kVDim / 8];
    }
    return share;
  }

  __device__ int scaling_exponent(const Share& share) const {
    constexpr int kTopExponent = kType == ptx::Element::kFp8 ? 7 : 14;
    uint32_t pair = 0;  // Magnitudes order as their bits do, in both 16-bit types.
#pragma unroll
    for (const uint4& chunk : share.chunks) {
      pair = __vmaxu2(__vmaxu2(pair, __vmaxu2(chunk.x & 0x7FFF7FFF, chunk.y & 0x7FFF7FFF)),
                      __vmaxu2(chunk.z & 0x7FFF7FFF, chunk.w & 0x7FFF7FFF));
    }
    uint32_t largest = max(pair >> 16, pair & 0xFFFF);
#pragma unroll
    for (int lanes = 1; lanes < kRowLanes; lanes *= 2)
      largest = max(largest, __shfl_xor_sync(ptx::kAllLanes, largest, lanes));
    return ptx::exponent_to_reach(kTopExponent, args_.q_is_bf16, largest);
  }

  __device__ void store(const Share& share, int row, float scale) const {
    if (args_.q_is_bf16 || kType == ptx::Element::kBf16 || S::kPacked) {
      store_from<true>(share, row, scale);
    } else {
      store_from<false>(share, row, scale);
    }
  }

  template <bool Bf16>
  __device__ void store_from(const Share& share, int row, float scale) const {
    const uint32_t address = row_address(row);
#pragma unroll
    for (int i = 0; i < kChunksEach; ++i) {
      if (!in_row(i)) continue;
      const int chunk = i * kRowLanes + part_;
      float values[8];
      ptx::unpack_eight(Bf16, share.chunks[i], values);
#pragma unroll
      for (float& value : values) value *= scale;
      if (meets_tail(i)) {
        ptx::shared_at<uint4>(address + chunk * S::kQueryStride) = ptx::pack_eight(true, values);
      } else {
        S::Cache::store_query(address, S::kQueryStride, chunk, convert(share.chunks[i], values));
      }
    }
  }

  // The tail of a packed row is multiplied in bf16.
  __device__ bool meets_tail(int i) const {
    constexpr int kFirstOfTail = (S::kQkDim - kPackedTail) / 8;
    return S::kPacked && (i + 1) * kRowLanes > kFirstOfTail &&
           (i * kRowLanes >= kFirstOfTail || i * kRowLanes + part_ >= kFirstOfTail);
  }

  __device__ static auto convert(uint4 chunk, const float (&values)[8]) {
    if constexpr (kType == ptx::Element::kBf16) {
      return chunk;
    } else if constexpr (kType == ptx::Element::kFp16) {
      return ptx::pack_eight(false, values);
    } else {
      return uint2{ptx::narrow_to_fp8(values[0], values[1], values[2], values[3]),
                   ptx::narrow_to_fp8(values[4], values[5], values[6], values[7])};
    }
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int first_row_;
  int part_;
};

}  // namespace mla::fused::latent
