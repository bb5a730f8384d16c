// An engine captures a graph before it knows the lengths. A route for that must have met the extremes.
#pragma once

#include <algorithm>

#include "spec/problem.hpp"

namespace mla {

inline constexpr int32_t kShortTokens = 2048;
inline constexpr int32_t kLongTokens = 16384;
inline constexpr int32_t kSkew = 16;

inline bool is_short(const Problem& problem) { return problem.kv_len <= kShortTokens; }

// Past its window a sequence costs no more.
inline bool is_long(const Problem& problem) {
  const int32_t window = problem.geometry.window;
  return problem.kv_len >= (window > 0 ? std::clamp(window, kShortTokens, kLongTokens) : kLongTokens);
}

// One long sequence, alone or among others that are a small part of it.
inline bool is_skewed(const Problem& problem) {
  return is_long(problem) && kSkew * (problem.step().total_kv_len - problem.kv_len) <=
                                 int64_t{problem.batch - 1} * problem.kv_len;
}

// The problem's batch as one sequence of that length among short ones.
inline Problem skewed_like(Problem problem, int32_t longest) {
  constexpr int32_t kOthersTokens = 128;
  static_assert(kSkew * kOthersTokens <= kShortTokens);
  problem.kv_len = longest;
  problem.ragged = false;
  problem.each.assign(problem.batch, kOthersTokens);
  problem.each[problem.batch / 2] = longest;
  return problem;
}

}  // namespace mla
