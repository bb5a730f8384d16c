// A workgroup's exact top k of a row of grades. Of equal ones the earlier win.
//
// Up to three passes each count the next 11 bits of the grades that still match, and so find the bar that a
// chosen one reaches. Each wave has a quarter of the row and counters of its own. So it knows how many of its
// grades are chosen, and the last pass writes them in order with no further counting.
#pragma once

#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/indexer/arguments.hpp"

namespace mla::hip::MLA_GFX {

struct LaneSums {
  int before;  // of the lower lanes
  int total;

  MLA_DEVICE static LaneSums of(int value) {
    LaneSums sums{0, value};
    MLA_UNROLL
    for (int bit = 1; bit < kLanes; bit *= 2) {
      const auto other = static_cast<int>(bits_of(shuffle_xor(float_of(sums.total), bit)));
      sums = {sums.before + ((thread_index() & bit) != 0 ? other : 0), sums.total + other};
    }
    return sums;
  }
};

class RadixSelect {
 public:
  // `grades` is padded to a multiple of kLaneLogits, and `wanted` is from 1 to `count`.
  MLA_DEVICE RadixSelect(const uint32_t* grades, int count, int wanted)
      : grades_(grades), ties_wanted_(wanted) {
    const int quarter = round_up(ceil_div(count, kWaves), kLaneLogits);
    begin_ = wave_index() * quarter;
    end_ = lesser(begin_ + quarter, count);
  }

  // Writes the indices of the chosen in rising order. Every thread may then read them.
  MLA_DEVICE void choose(int32_t* chosen) {
    for (bool is_settled = false; !is_settled;) is_settled = refine_bar();
    auto& shared = lds<Shared>();
    if (lane() == 0) shared.of_wave[wave_index()] = own_;
    barrier();
    Tally before{};
    for (int wave = 0; wave < wave_index(); ++wave) before = before + shared.of_wave[wave];
    write_chosen(before, chosen);
    barrier();
  }

 private:
  static constexpr int kDigitBits = 11;
  static constexpr int kDigits = 1 << kDigitBits;
  static constexpr int kThreadDigits = kDigits / kThreads;

  // Grades above the bar, and those that match its known bits.
  struct Tally {
    int above;
    int tied;

    MLA_DEVICE Tally operator+(Tally other) const { return {above + other.above, tied + other.tied}; }
  };

  struct Shared {
    int32_t counts[kWaves][kDigits];
    int32_t wave_totals[kWaves];
    int32_t digit;
    Tally of_digit;
    Tally of_wave[kWaves];
  };

  MLA_DEVICE static int lane() { return thread_index() % kLanes; }

  // A lane's share of one step through the wave's quarter.
  struct Run {
    Words4 words[kLaneLogits / 4];
    int first;
    int count;

    template <typename Visit>
    MLA_DEVICE void for_each(Visit visit) const {
      MLA_UNROLL
      for (int i = 0; i < kLaneLogits; ++i) {
        if (i < count) visit(words[i / 4][i % 4], first + i);
      }
    }
  };

  template <typename Visit>
  MLA_DEVICE void for_each_run(Visit visit) const {
    for (int base = begin_; base < end_; base += kLanes * kLaneLogits) {
      Run run;
      run.first = base + lane() * kLaneLogits;
      run.count = end_ - run.first;
      MLA_UNROLL
      for (int i = 0; i < kLaneLogits / 4; ++i)
        run.words[i] = load<Words4>(grades_ + (run.count > 0 ? run.first : base) + 4 * i);
      visit(run);
    }
  }

  // Whether the bar is known well enough. The last digit overlaps the one before, which does no harm.
  MLA_DEVICE bool refine_bar() {
    auto& shared = lds<Shared>();
    int32_t* counts = shared.counts[wave_index()];
    shift_ = greater(shift_ - kDigitBits, 0);
    for (int digit = lane(); digit < kDigits; digit += kLanes) counts[digit] = 0;
    barrier();
    for_each_run([&](const Run& run) {
      run.for_each([&](uint32_t grade, int /*index*/) {
        if ((grade & known_) == bar_) increment_in_lds(counts + (grade >> shift_) % kDigits);
      });
    });
    barrier();
    find_digit(shared);

    const int found = uniform(shared.digit);
    const int ties = uniform(shared.of_digit.tied);
    ties_wanted_ -= uniform(shared.of_digit.above);
    bar_ |= static_cast<uint32_t>(found) << shift_;
    known_ = ~0U << shift_;
    own_.tied = counts[found];
    int above = 0;
    for (int digit = found + 1 + lane(); digit < kDigits; digit += kLanes) above += counts[digit];
    own_.above += LaneSums::of(above).total;
    return shift_ == 0 || ties == ties_wanted_;
  }

  // The digit of the last grade that is wanted. Threads take the digits from the highest down.
  MLA_DEVICE void find_digit(Shared& shared) const {
    const int highest = kDigits - 1 - thread_index() * kThreadDigits;
    int totals[kThreadDigits] = {};
    int sum = 0;
    MLA_UNROLL
    for (int i = 0; i < kThreadDigits; ++i) {
      MLA_UNROLL
      for (const auto& counts : shared.counts) totals[i] += counts[highest - i];
      sum += totals[i];
    }
    const LaneSums sums = LaneSums::of(sum);
    if (lane() == 0) shared.wave_totals[wave_index()] = sums.total;
    barrier();
    int above = sums.before;
    for (int wave = 0; wave < wave_index(); ++wave) above += shared.wave_totals[wave];
    MLA_UNROLL
    for (int i = 0; i < kThreadDigits; ++i) {
      if (above < ties_wanted_ && above + totals[i] >= ties_wanted_) {
        shared.digit = highest - i;
        shared.of_digit = {above, totals[i]};
      }
      above += totals[i];
    }
    barrier();
  }

  MLA_DEVICE Tally tally_of(uint32_t grade) const {
    return {(grade & known_) > bar_ ? 1 : 0, (grade & known_) == bar_ ? 1 : 0};
  }

  MLA_DEVICE void write_chosen(Tally before, int32_t* chosen) const {
    for_each_run([&](const Run& run) {
      Tally own{};
      run.for_each([&](uint32_t grade, int /*index*/) { own = own + tally_of(grade); });
      // A step's counts fit half a word each, so one scan serves both.
      const LaneSums sums = LaneSums::of(own.above << 16 | own.tied);
      const auto unpacked = [](int word) { return Tally{word >> 16, word & 0xFFFF}; };
      Tally passed = before + unpacked(sums.before);
      run.for_each([&](uint32_t grade, int index) {
        const Tally one = tally_of(grade);
        if (one.above != 0 || (one.tied != 0 && passed.tied < ties_wanted_))
          chosen[passed.above + lesser(passed.tied, ties_wanted_)] = index;
        passed = passed + one;
      });
      before = before + unpacked(sums.total);
    });
  }

  const uint32_t* grades_;
  int ties_wanted_;
  int begin_ = 0;
  int end_ = 0;
  int shift_ = 32;
  uint32_t known_ = 0;  // the bits of the bar that have been found
  uint32_t bar_ = 0;
  Tally own_{};  // in this wave's quarter
};

}  // namespace mla::hip::MLA_GFX
