#pragma once

#include <array>
#include <bit>
#include <string>
#include <vector>

#include "mla/types.h"

// Global, like the C struct, so that look-up finds it.
inline bool operator==(const mla_geometry& a, const mla_geometry& b) {
  using Words = std::array<int32_t, sizeof a / sizeof(int32_t)>;
  return std::bit_cast<Words>(a) == std::bit_cast<Words>(b);
}

namespace mla {

inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxDim = 4096;
inline constexpr int kMaxRanks = 1024;
inline constexpr int kMaxBatch = 1 << 20;

// 16 heads on a 576/512 latent, bf16, pages of 64.
const mla_geometry& default_geometry();

// Rejects what describes no attention layer. Whether a kernel computes it is another question.
void check_geometry_is_valid(const mla_geometry& geometry);

// A caller may write 1 or 0 for a count whose default is 1. Geometries are compared with the 0.
mla_geometry in_usual_form(mla_geometry geometry);

// A total order, for output that does not depend on the order of measuring.
using GeometryKey = std::vector<double>;
GeometryKey sort_key(const mla_geometry& geometry);

// "mla 16 heads 576/512 fp8 page 64", and whatever else is not the default.
std::string geometry_text(const mla_geometry& geometry);

}  // namespace mla
