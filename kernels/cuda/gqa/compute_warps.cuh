// A compute warp: the whole of attention for eight query rows, on its slices of each tile.
//
// A lane has the scores of tokens lane / 4 and eight further, and its scores and sums belong to rows
// 2 (lane % 4) and the next.
#pragma once

#include "kernels/cuda/common/softmax.cuh"
#include "kernels/cuda/gqa/blocks.cuh"
#include "kernels/cuda/gqa/query.cuh"
#include "kernels/cuda/gqa/queue.cuh"
#include "kernels/cuda/gqa/result_rows.cuh"
#include "kernels/cuda/gqa/results.cuh"

namespace mla::gqa {

template <typename S>
class ComputeWarp {
  using Cache = typename S::Cache;
  using Keys = typename Cache::Keys;
  using Values = typename Cache::Values;
  static constexpr int kBlockBytes = 32;

 public:
  __device__ ComputeWarp(const typename S::Args& args, Shared& shared, int thread)
      : args_(args), shared_(shared), place_(args.layout, thread), lane_(thread % 32) {}

  __device__ void run() {
    float key_scale;
    float value_scale;
    const auto read_scales = [&] {
      const int index = has_head_scales(args_) ? first_kv_head(args_) + place_.head : 0;
      key_scale = tensor_scale_of(Cache::kFormat, args_.tensors.k_scale, index);
      value_scale = tensor_scale_of(Cache::kFormat, args_.tensors.v_scale, index);
    };
    bool results_in_use = false;
    const auto serve = [&](const Segment& segment, RowTile rows) {
      start_segment(segment, rows, key_scale);
      const int tokens = 1 << args_.layout.tokens_log2;
      const bool has_rows = place_.cta_row(args_.layout, 0) < rows.count;
      int next_slice = has_rows ? segment.token_begin + place_.teammate * kSliceTokens : segment.token_end;
#pragma unroll 1
      for (int begin = segment.token_begin; begin < segment.token_end; begin += tokens)
        add_tile(begin, min(begin + tokens, segment.token_end), next_slice);

      const TeamResults<S> results(args_, shared_, ptx::unhoisted(threadIdx.x - kLoadThreads));
      if (results_in_use) results.meet();
      results_in_use = true;
      leave_result();
      results.meet();
      results.send(segment, rows, value_scale);
    };
    if constexpr (S::kReadsBlocks) {
      read_scales();
      for_each_block_segment(args_, serve);
    } else {
      const int first_entry =
          fused::check_plan(args_, threadIdx.x - kLoadThreads, blockDim.x - kLoadThreads, read_scales);
      for_each_queued_segment<false>(
          args_, shared_, first_entry, [](const Segment&) {}, serve);
    }
  }

 private:
  __device__ const uint16_t* query_address_of(int q_begin, QueryRow row) const {
    return row_address(args_.tensors.q, q_begin + row.query, row.head);
  }

  __device__ void start_segment(const Segment& segment, RowTile rows, float key_scale) {
    __syncwarp();
    const int row = place_.cta_row(args_.layout, lane_ / 4);
    const QueryRow place = query_row(args_, rows.first + row);
    const bool exists = row < rows.count;
    const float scale = query_.load(args_, query_address_of(segment.sequence.q_begin, place),
                                    exists ? fused::qk_dim_of(args_, S::kQkDim) : 0) *
                        key_scale * (args_.tensors.sm_scale * fused::kLog2e * Keys::kDecodedScale);
    const Seen seen =
        exists && !S::kReadsBlocks ? fused::seen_by(args_, segment.sequence, place.query) : Seen{};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int owner = 4 * (lane_ % 4 * 2 + i);
      scales_[i] = __shfl_sync(ptx::kAllLanes, scale, owner);
      first_seen_[i] = __shfl_sync(ptx::kAllLanes, seen.begin, owner);
      seen_[i] = __shfl_sync(ptx::kAllLanes, max(min(seen.end, segment.token_end) - seen.begin, 0), owner);
      references_[i] = fused::kNoReference;
      totals_[i] = 0;
    }
    value_unit_ = FLT_MIN;
#pragma unroll
    for (int i = 0; i < S::kVDim / 4; ++i) sums_[i / 4][i % 4] = 0;
  }

  // Teammates take slices in turn, across the ends of tiles.
  __device__ void add_tile(int begin, int end, int& next_slice) {
    const typename S::Tile tile(shared_, args_.layout, stage_.index);
    shared_.tile_full[stage_.index].wait(stage_.parity);
    __syncwarp();
#pragma unroll 1
    for (; next_slice < end; next_slice += kSliceTokens << args_.layout.team_log2)
      add_slice(tile, (place_.head << args_.layout.tokens_log2) + next_slice - begin, next_slice);
    shared_.tile_empty[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ void add_slice(const typename S::Tile& tile, int tile_row, int first_token) {
    bool present[2] = {};
    if constexpr (S::kReadsBlocks) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        present[i] = ptx::shared_at<int>(tile.scales + (tile_row + lane_ / 4 + 8 * i) * sizeof(float2)) != 0;
      if (!__any_sync(ptx::kAllLanes, present[0] || present[1])) return;
    }
    float scores[1][4];
    multiply_keys(scores[0], tile.keys.from(tile_row));
    float2 token_scales[2] = {};  // x is K's and y is V's
#pragma unroll
    for (int i = 0; Cache::kTokenScales && i < 2; ++i)
      token_scales[i] = ptx::shared_at<float2>(tile.scales + (tile_row + lane_ / 4 + 8 * i) * sizeof(float2));
      // The product is rounded here, so that a huge score still equals the maximum made from it.
#pragma unroll
    for (int i = 0; i < 4; ++i)
      scores[0][i] = __fmul_rn(Cache::kTokenScales ? scores[0][i] * token_scales[i / 2].x : scores[0][i],
                               scales_[i % 2]);
    fused::apply_soft_cap(scores, args_.soft_cap);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t offset = first_token + lane_ / 4 + i / 2 * 8 - first_seen_[i % 2];
      if (S::kReadsBlocks ? !present[i / 2] : offset >= seen_[i % 2]) scores[0][i] = -INFINITY;
    }
    keep_in_range(scores[0], fmaxf(fabsf(token_scales[0].y), fabsf(token_scales[1].y)));

    uint32_t weights[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float even = ptx::fast_exp2(scores[0][2 * half] - references_[0]);
      const float odd = ptx::fast_exp2(scores[0][2 * half + 1] - references_[1]);
      totals_[0] += even;
      totals_[1] += odd;
      const float share = Cache::kTokenScales ? token_scales[half].y * inverse_of(value_unit_) : 1;
      weights[half] =
          ptx::transpose_matrix(ptx::pack_pair(Cache::kComputesInBf16, even * share, odd * share));
    }
    add_values(weights, tile.values.from(tile_row));
  }

  __device__ void multiply_keys(float (&scores)[4], uint32_t slice) const {
    using Rows = TileRows<S::kKeyBytes>;
    constexpr int kChains =
        S::kQkDim >= 256 && Keys::kBits == 16 ? 4 : 2;  // of products that wait for one another
    float chains[kChains][4] = {};
    const uint32_t chunk = slice + Rows::further(Rows::offset_of(lane_ % 16), lane_ / 16 * 16);
#pragma unroll
    for (int block = 0; block < S::kKeyBytes / kBlockBytes; ++block) {
      Block words;
      ptx::Fragment fragments[Keys::kSteps];
      ptx::load_matrices<false>(Rows::further(chunk, block * kBlockBytes), words);
      Keys::decode(words, fragments);
#pragma unroll
      for (int i = 0; i < Keys::kSteps; ++i) {
        const int step = block * Keys::kSteps + i;
        query_.multiply(chains[step % kChains], fragments[i], step);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] = chains[0][i];
#pragma unroll
      for (int chain = 1; chain < kChains; ++chain) scores[i] += chains[chain][i];
    }
  }

  __device__ void add_values(const uint32_t (&weights)[2], uint32_t slice) {
    using Rows = TileRows<S::kValueBytes>;
    const uint32_t chunk =
        slice + Rows::further(Rows::offset_of(lane_ % 8 + lane_ / 16 * 8), lane_ / 8 % 2 * 16);
#pragma unroll
    for (int block = 0; block < S::kValueBytes / kBlockBytes; ++block) {
      Block words;
      ptx::Fragment fragments[Values::kSteps];
      ptx::load_matrices<true>(Rows::further(chunk, block * kBlockBytes), words);
      Values::decode(words, fragments);
#pragma unroll
      for (int i = 0; i < Values::kSteps; ++i)
        ptx::multiply_8_columns<Cache::kType>(sums_[block * Values::kSteps + i], fragments[i], weights[0],
                                              weights[1]);
    }
  }

  __device__ static float inverse_of(float power) { return float_of((254U << 23) - bits_of(power)); }

  // Raises the references where a score has outgrown them, and the unit where a value's scale has.
  __device__ void keep_in_range(const float (&scores)[4], float value_scale) {
    float peaks[2] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    const bool outgrown = fused::outgrows(peaks[0], references_[0]) ||
                          fused::outgrows(peaks[1], references_[1]) ||
                          (Cache::kTokenScales && value_scale > value_unit_);
    if (!__any_sync(ptx::kAllLanes, outgrown)) return;
    float lows[2] = {fminf(scores[0], scores[2]), fminf(scores[1], scores[3])};
#pragma unroll
    for (int lanes = 4; lanes < 32; lanes *= 2) {
#pragma unroll
      for (float& peak : peaks) peak = fmaxf(peak, __shfl_xor_sync(ptx::kAllLanes, peak, lanes));
#pragma unroll
      for (int i = 0; !Cache::kComputesInBf16 && i < 2; ++i)
        lows[i] = fminf(lows[i], __shfl_xor_sync(ptx::kAllLanes, lows[i], lanes));
    }
    float unit_change = 1;
    if constexpr (Cache::kTokenScales) {
      const uint32_t exponent =
          min((__reduce_max_sync(ptx::kAllLanes, bits_of(value_scale)) >> 23) + 1, 253U);
      const float unit = fmaxf(value_unit_, float_of(exponent << 23));
      unit_change = value_unit_ * inverse_of(unit);
      value_unit_ = unit;
    }
    float rescales[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      rescales[i] = fused::raise_reference<Cache::kComputesInBf16>(references_[i], peaks[i], lows[i]);
      totals_[i] *= rescales[i];
      rescales[i] *= unit_change;
    }
#pragma unroll
    for (int i = 0; i < S::kVDim / 4; ++i) sums_[i / 4][i % 4] *= rescales[i % 2];
  }

  // Normalised, by rows and coded like a partial result, in shared memory.
  __device__ void leave_result() {
    __syncwarp();
    const bool ranged = fused::partials_have_ranges(Cache::kFormat, args_.q_is_bf16);
    float bounds[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      bounds[i] = fused::bound_of<S::kVDim / 8>([&](int j) { return sums_[j / 2][j % 2 * 2 + i]; });
#pragma unroll
    for (int lanes = 4; lanes < 32; lanes *= 2) {
#pragma unroll
      for (float& total : totals_) total += __shfl_xor_sync(ptx::kAllLanes, total, lanes);
#pragma unroll
      for (int i = 0; ranged && i < 2; ++i) bounds[i] += __shfl_xor_sync(ptx::kAllLanes, bounds[i], lanes);
    }
    const float unit =
        Values::kDecodedScale * (Cache::kTokenScales ? value_unit_ : fused::partial_gain(Cache::kFormat));
    float factors[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (lane_ < 4) shared_.lses[place_.warp][lane_ * 2 + i] = references_[i] + __log2f(totals_[i]);
      factors[i] = totals_[i] == 0 ? 0 : __fdividef(unit, totals_[i]);
      if (!ranged) continue;
      const fused::Range range(bits_of(bounds[i] * factors[i]));
      if (lane_ < 4) S::result_range(shared_, place_.warp, lane_ * 2 + i) = range;
      factors[i] = range.fitted(factors[i]);
    }
    store_result_rows<S>(shared_, place_.warp, lane_, sums_, factors);
  }

  const typename S::Args& args_;
  Shared& shared_;
  const WarpPlace place_;
  int lane_;
  ptx::RingCursor stage_;
  Query<S> query_;
  float scales_[2];  // from a product to a score in base 2
  int first_seen_[2];
  uint32_t seen_[2];  // how many tokens from there on
  float references_[2];
  float totals_[2];  // over this lane's tokens only
  // A power of two above every scale of V so far. A weight carries its token's scale as a share of it, which
  // keeps it within fp16's range.
  float value_unit_;
  float sums_[S::kVDim / 16][4];
};

}  // namespace mla::gqa
