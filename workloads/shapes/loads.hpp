// A route serves far more than one shape. These are draws from what it will meet, the same in every run.
#pragma once

#include "base/random.hpp"
#include "spec/problem.hpp"

namespace mla {

// Around a shape whose lengths are known: other batches, lengths and spreads within its route's reach. The
// first ones tell the most.
std::vector<Problem> draws_around(const Problem& shape);

// The batch sizes that share a route for any length: 1, 2 to 8, 9 to 32, 33 to 128 and so on.
struct Band {
  int32_t least;
  int32_t most;

  auto operator<=>(const Band&) const = default;
};
Band band_of(int32_t batch);

// What a graph is replayed on.
enum class LoadKind : uint8_t { kSkewed, kShort, kRagged, kLong, kPadded, kEven };
inline constexpr int kLoadKinds = 6;

// In both, `request` has a kv_capacity, and its batch chooses the band. Its kv_len is the longest to draw,
// unless it lists its lengths. Loads are scaled down to what is quick to time.

// One of each kind, spread over the band's batch sizes. They do not depend on the page size.
std::vector<Problem> any_length_loads(const Problem& request, bool on_cpu);
// Of any kind, at any of the band's sizes that engines capture.
Problem draw_load(const Problem& request, bool on_cpu, Random& random);

}  // namespace mla
