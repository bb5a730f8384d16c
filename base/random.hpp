// Seeded randomness that is the same with every standard library, and on a GPU.
#pragma once

#include <cmath>

#include "base/portable.hpp"

namespace mla {

// The SplitMix64 stream of `seed`, at `index`.
MLA_PORTABLE uint64_t mix(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  uint64_t bits() { return mix(seed_, count_++); }
  int32_t below(int32_t limit) { return static_cast<int32_t>(bits() % static_cast<uint64_t>(limit)); }
  double unit() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  int32_t log_uniform(double low, double high) {
    return static_cast<int32_t>(std::lround(low * std::pow(high / low, unit())));
  }

  template <typename Container>
  void shuffle(Container& values) {
    for (auto count = static_cast<int32_t>(values.size()); count > 1; --count) {
      std::swap(values[count - 1], values[below(count)]);
    }
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

}  // namespace mla
