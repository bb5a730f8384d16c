// Q in registers, and its product with a tile's keys.
#pragma once

#include "kernels/hip/device/either_fp8.hpp"
#include "kernels/hip/fused/products.hpp"
#include "kernels/hip/fused/team.hpp"

namespace mla::hip::MLA_GFX {

// In a team of four, a wave scores a strip of 16 tokens. Where the tile has fewer than 64, waves also take
// turns of 32 columns. A wave that is alone scores every strip.
template <Variant V>
class Scorer {
 public:
  static constexpr int kStrips = Tile<V>::kTokens / 16;
  static constexpr int kParts = greater(V.team_waves() / kStrips, 1);

  // Lane (n, g) has those of query row n for tokens 4 g to 4 g + 3 of each strip. Strips come in pairs.
  struct Scores {
    Floats4 strips[kStrips + kStrips % 2];
  };

  // Only starts the loads. Those of an fp8 Q take a neighbour's columns too, which spares a branch.
  MLA_DEVICE Scorer(const AttentionArguments& args, int64_t token, int head) {
    const int v_dim = args.geometry.v_dim;
    const int bytes = has_fp8_query(args.geometry) ? 1 : 2;
    const uint8_t* front = query_codes(args.tensors, v_dim, token, head, 0);
    const uint8_t* back = args.tensors.q_rope.data == nullptr
                              ? front
                              : query_codes(args.tensors, v_dim, token, head, v_dim) - v_dim * bytes;
    const int first = unhoisted(first_column()) * bytes & ~15;
    MLA_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int clamped = lesser(first + kStride * step * bytes, args.geometry.qk_dim * bytes - 16);
      stored_[step] = load<Words4>((clamped < v_dim * bytes ? front : back) + clamped);
    }
  }

  // Scores will be multiplied by `scale`.
  MLA_DEVICE void prepare(const AttentionArguments& args, float scale) {
    const mla_geometry& geometry = args.geometry;
    scale_ = scale;
    if (has_fp8_query(geometry)) widen(load_uniform(args.tensors.q_scale));
    const int remaining = unhoisted(geometry.qk_dim - first_column());
    MLA_UNROLL
    for (int step = 0; step < kSteps; ++step) stored_[step] &= kStride * step < remaining ? ~0U : 0U;
    if constexpr (V.multiplied == Number::kFp8) {
      quantise(geometry.q_dtype);
    } else {
      MLA_UNROLL
      for (int step = 0; step < kSteps; ++step) fragments_[step] = stored_[step];
    }
  }

  // A team of four meets at a barrier in here.
  MLA_DEVICE Scores scores_of(const Tile<V>& tile) const {
    const Lane lane = Team<V>::lane();
    Scores scores = {};
    if constexpr (V.team_waves() == 1) {
      MLA_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) scores.strips[strip] = score(tile, lane, strip);
    } else {
      auto& parts = lds<GroupLds<V>>().scores[Team<V>::index()];
      parts[Team<V>::member()][lane.index()] = score(tile, lane, Team<V>::member() / kParts);
      barrier();
      MLA_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        scores.strips[strip] = parts[strip * kParts][lane.index()];
        MLA_UNROLL
        for (int part = 1; part < kParts; ++part)
          scores.strips[strip] += parts[strip * kParts + part][lane.index()];
      }
    }
    return scores;
  }

 private:
  static constexpr int kStride = 32 * kParts;
  static constexpr int kSteps = V.qk_dim / kStride;
  static_assert(kSteps * kStride == V.qk_dim);

  // In fp8_dsv32, each two of the first steps have a scale of their own.
  static constexpr int kGroupedSteps = V.listed == Listed::kDsv32 ? 2 * V.row_scales() : 0;
  static_assert(kGroupedSteps == 0 || 2 * kStride == packing_of(MLA_KV_FP8_DSV32).group);

  // In a ring, these steps go to gfx950's fp8 MFMA four at a time.
  static constexpr int kWideSteps = V.has_ring() && V.multiplied == Number::kFp8 ? kSteps / 4 * 4 : 0;
  static_assert(kWideSteps == 0 || kParts == 1);

  // This wave's part of a strip's scores.
  MLA_DEVICE Floats4 score(const Tile<V>& tile, Lane lane, int strip) const {
    const auto row = tile.keys(strip * 16 + lane.n);
    const auto add_step = [&](int step, Floats4 sum) {
      return KeyProducts<V>::multiply(KeyProducts<V>::key(row, first_column(lane), step * kParts),
                                      fragments_[step], sum);
    };
    Floats4 sums[2] = {};  // two chains, so that an MFMA need not wait for the last
    if constexpr (kWideSteps > 0) {
      MLA_UNROLL
      for (int i = 0; i < kWideSteps / 4; ++i)
        sums[i % 2] = KeyProducts<V>::multiply_four(row, first_column(lane), 4 * i, fragments_, sums[i % 2]);
    }
    MLA_UNROLL
    for (int step = kGroupedSteps + kWideSteps; step < kSteps; ++step)
      sums[step % 2] = add_step(step, sums[step % 2]);
    Floats4 sum = sums[0] + sums[1];
    if constexpr (V.row_scales() == 1) sum *= tile.notes.scales(strip, 0);
    if constexpr (kGroupedSteps > 0) {
      MLA_UNROLL
      for (int step = 0; step < kGroupedSteps; step += 2)
        sum += add_step(step + 1, add_step(step, Floats4{})) * tile.notes.scales(strip, step / 2);
    }
    return sum * scale_;
  }

  MLA_DEVICE static int first_column(Lane lane = Team<V>::lane()) {
    return (wave_index() & (kParts - 1)) * 32 + lane.g * 8;
  }

  MLA_DEVICE static bool has_fp8_query(const mla_geometry& geometry) {
    return V.multiplied != Number::kFp8 && geometry.q_dtype == MLA_DTYPE_FP8;
  }

  MLA_DEVICE void widen(float q_scale) {
    constexpr bool kBf16 = V.multiplied == Number::kBf16;
    scale_ *= q_scale * kOcpGain;
    const bool is_second = (unhoisted(first_column()) & 8) != 0;
    MLA_UNROLL
    for (Words4& words : stored_) {
      const Words2 low = widen_ocp<kBf16>(is_second ? words[2] : words[0], 1);
      const Words2 high = widen_ocp<kBf16>(is_second ? words[3] : words[1], 1);
      words = Words4{low[0], low[1], high[0], high[1]};
    }
  }

  // The Q quantiser. Each row gets a scale of its own, which maps its largest value to 224: both kinds of fp8
  // hold that, and its halves exactly.
  MLA_DEVICE void quantise(int dtype) {
    constexpr float kLargest = 224;
    uint32_t largest_code = 0;  // Magnitudes order as their bits do.
    MLA_UNROLL
    for (int i = 0; i < 4 * kSteps; ++i) {
      const uint32_t word = stored_[i / 4][i % 4];
      largest_code = greater(largest_code, greater(word & 0x7FFF, word >> 16 & 0x7FFF));
    }
    const auto decode = [&](uint32_t code) { return half_to_float(dtype, code); };
    const float amax = reduce_lanes(maximum(decode(largest_code), 0x1p-119F), 16, maximum);
    const float gain = kLargest / amax;
    scale_ *= amax / kLargest;
    const auto four = [&](uint32_t low, uint32_t high) {
      low = unhoisted(low);
      high = unhoisted(high);
      return floats_to_fp8x4(Floats4{decode(low), decode(low >> 16), decode(high), decode(high >> 16)} *
                             gain);
    };
    MLA_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Words4 words = stored_[step];
      fragments_[step] = Words2{four(words[0], words[1]), four(words[2], words[3])};
    }
  }

  Words4 stored_[kSteps];
  typename KeyProducts<V>::Fragment fragments_[kSteps];
  float scale_ = 0;
};

}  // namespace mla::hip::MLA_GFX
