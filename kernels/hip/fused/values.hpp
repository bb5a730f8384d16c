// The product of the weights and V, which is needed with tokens along the fragment.
//
//   add(tile, low, high, weights, sums)  adds the 32 tokens of strips `low` and `high`
//   four_of(sums, i)                     the sums of four columns, from first_column() + column_of(i) on
#pragma once

#include "kernels/hip/fused/products.hpp"
#include "kernels/hip/fused/team.hpp"

namespace mla::hip::MLA_GFX {

// A team's waves share out V's columns, and each MFMA gives 16.
template <Variant V>
inline constexpr int kLaneSums = V.v_dim / (V.team_waves() * 16);

// Any assignment of columns to lanes will do. So in each panel of V, a lane reads neighbouring columns of its
// 8 tokens whole, and transposes them in its own registers.
template <Variant V>
class PermutedValues {
 public:
  MLA_DEVICE static void add(const Tile<V>& tile, int low, int high, Words4 weights, Floats4* sums) {
    const Lane lane = Team<V>::lane();
    const int column = Team<V>::member() * kPanel + lane.n * kColumns;
    MLA_UNROLL
    for (int panel = 0; panel < kLaneSums<V> / kColumns; ++panel) {
      Words4 pairs[8];
      MLA_UNROLL
      for (int i = 0; i < 8; ++i) {
        pairs[i] = HalfProducts<V>::template decode<kColumns>(
            tile.values(lane.token(i < 4 ? low : high, i % 4)), column, panel * kPanel / 32);
      }
      MLA_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        const auto two_tokens = [&](int i) {
          return permute(pairs[i][c / 2], pairs[i + 1][c / 2], c % 2 == 0 ? kLowHalves : kHighHalves);
        };
        Floats4& sum = sums[panel * kColumns + c];
        sum = HalfProducts<V>::multiply(Words4{two_tokens(0), two_tokens(2), two_tokens(4), two_tokens(6)},
                                        weights, sum);
      }
    }
  }

  MLA_DEVICE static int first_column() {
    return Team<V>::member() * kPanel + Team<V>::lane().g * 4 * kColumns;
  }
  MLA_DEVICE static int column_of(int four) { return four / kColumns * kPanel + four % kColumns * 4; }

  // Register r of a panel's sums[c] is column c of those that lane 4 g + r read.
  MLA_DEVICE static Floats4 four_of(const Floats4* sums, int four) {
    const auto sum = [&](int offset) {
      const int i = four % kColumns * 4 + offset;
      return sums[four / kColumns * kColumns + i % kColumns][i / kColumns];
    };
    return Floats4{sum(0), sum(1), sum(2), sum(3)};
  }

 private:
  // A quarter of V. A wave that is alone has the registers for only half of that at a time.
  static constexpr int kPanel = V.v_dim / (V.team_waves() == 1 ? 8 : 4);
  static constexpr int kColumns = kPanel / 16;
};

#if MLA_ARCH == 950

// LDS does the transposing: 16 lanes name 16 columns of their tokens, and each gets one column.
template <Variant V>
class TransposedValues {
 public:
  MLA_DEVICE static void add(const Tile<V>& tile, int low, int high, Words4 weights, Floats4* sums) {
    const Lane lane = Team<V>::lane();
    MLA_UNROLL
    for (int c = 0; c < kLaneSums<V>; ++c)
      sums[c] = HalfProducts<V>::multiply(fragment(tile, lane, low, high, 16 * c), weights, sums[c]);
  }

  MLA_DEVICE static int first_column() { return wave_column() + Team<V>::lane().g * 4; }
  MLA_DEVICE static int column_of(int four) { return 16 * four; }
  MLA_DEVICE static Floats4 four_of(const Floats4* sums, int four) { return sums[four]; }

 private:
  static constexpr int kBytes = V.bytes(1);
  static constexpr int kTokenLanes = 16 * kBytes / 8;

  MLA_DEVICE static int wave_column() { return Team<V>::member() * 16 * kLaneSums<V>; }

  // One read gives four tokens in 16 bits, or eight in fp8.
  MLA_DEVICE static Words4 fragment(const Tile<V>& tile, Lane lane, int low, int high, int column) {
    const int token = lane.n / kTokenLanes;
    const auto read = [&](int strip) {
      const int lane_bytes = V.bytes(wave_column()) + lane.n % kTokenLanes * 8;
      return read_transposed<kBytes>(
          tile.values(lane.token(strip, token % 4)).codes(lane_bytes, V.bytes(column)));
    };
    if constexpr (kBytes == 1) {
      return HalfProducts<V>::from_fp8(read(token < 4 ? low : high));
    } else {
      const Words2 first = read(low);
      const Words2 second = read(high);
      return Words4{first[0], first[1], second[0], second[1]};
    }
  }
};

template <Variant V>
using Values = std::conditional_t<V.transposes(), TransposedValues<V>, PermutedValues<V>>;

#else

template <Variant V>
using Values = PermutedValues<V>;

#endif

}  // namespace mla::hip::MLA_GFX
