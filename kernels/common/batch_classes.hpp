// A kernel's first offer is the same for all batches of a class, so that a router can ask for it beforehand.
#pragma once

#include <algorithm>
#include <array>

namespace mla {

inline constexpr std::array kLeastBatches{1, 2, 9, 33, 129};  // of each class, as of the bands of routes

inline size_t batch_class(int batch) {
  return std::ranges::count_if(kLeastBatches.begin() + 1, kLeastBatches.end(),
                               [=](int least) { return least <= batch; });
}

}  // namespace mla
