// The exact top k of a stream of logits, in memory for twice as many.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "base/portable.hpp"

namespace mla::cpu {

// Orders keys by their logits, and equal ones by position. So the choice does not depend on the splits.
inline uint64_t rank_of(float logit, int position) {
  constexpr uint32_t kSign = 0x80000000;
  const uint32_t bits = bits_of(logit + 0.0F);  // which turns -0 into 0
  return uint64_t{(bits & kSign) != 0 ? ~bits : bits | kSign} << 32 | ~static_cast<uint32_t>(position);
}

inline int32_t position_in(uint64_t rank) { return static_cast<int32_t>(~static_cast<uint32_t>(rank)); }

// A view of `words(most)` words: the count, the rank to beat, and the ranks.
class BestKeys {
 public:
  static ptrdiff_t words(ptrdiff_t most) { return 2 + 2 * most; }

  BestKeys(uint64_t* memory, int most) : memory_(memory), most_(most) {}

  void clear() const { count() = bar() = 0; }

  void offer(uint64_t rank) const {
    if (rank <= bar()) return;
    ranks()[count()++] = rank;
    if (count() == 2 * most_) drop_the_worst();
  }

  std::span<uint64_t> best() const {
    drop_the_worst();
    return {ranks(), count()};
  }

 private:
  uint64_t& count() const { return memory_[0]; }
  uint64_t& bar() const { return memory_[1]; }
  uint64_t* ranks() const { return memory_ + 2; }

  void drop_the_worst() const {
    if (count() <= most_) return;
    std::nth_element(ranks(), ranks() + most_, ranks() + count(), std::greater());
    bar() = ranks()[most_];
    count() = most_;
  }

  uint64_t* memory_;
  uint64_t most_;
};

}  // namespace mla::cpu
