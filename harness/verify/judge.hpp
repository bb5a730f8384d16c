#pragma once

#include <string>
#include <vector>

#include "mla/types.h"

namespace mla {

// What a query token of an indexer chooses from.
struct Ranking {
  std::vector<double> logits;  // of the keys that it sees
  std::vector<int32_t> pages;  // of its sequence
};

// Both hold (token, head) rows: `out` is [row][v_dim]. An indexer has the last members instead.
struct Expected {
  std::vector<double> out;
  std::vector<double> lse;
  std::vector<Ranking> rankings = {};
};

struct Observed {
  std::vector<uint16_t> out;
  std::vector<float> lse;  // empty where a Python kernel gives none
  int64_t not_finite = 0;  // over all outputs, sampled or not
  bool guards_intact = true;
  std::vector<int32_t> positions = {};  // [token][topk]
  std::vector<int32_t> slots = {};
};

// What every (token, head) row must meet. These are never loosened to let a kernel pass.
struct Gate {
  double rel_error;     // L2
  double lse_absolute;  // the log-sum-exp may be off by this plus `lse_relative` x its size
  double lse_relative;
  // An indexer may leave out a key for one whose logit is lower by this share of the token's root mean square
  // logit.
  double tie_share;
};

inline constexpr Gate kExactGate{0.01, 0.005, 0.0001, 0.001};
// Precision `fast` must pass both: one with a Q that fp8 holds exactly, and one with a normal Q.
inline constexpr Gate kFastCoarseGate{0.06, 0.06, 0.0001, 0.01};
inline constexpr Gate kFastNormalGate{0.3, 0.3, 0.03, 0.01};

enum class QueryKind : uint8_t { kNormal, kCoarse };

inline const Gate& gate_for(bool fast, QueryKind kind) {
  return !fast ? kExactGate : kind == QueryKind::kCoarse ? kFastCoarseGate : kFastNormalGate;
}

struct Verdict {
  std::string fault;  // empty for a pass
  double rel_error = 0;
  double lse_error = 0;
  std::vector<std::pair<size_t, std::string>> wrong_rows = {};  // each with its fault

  bool passed() const { return fault.empty(); }
};

Verdict judge(const mla_geometry& geometry, const Observed& observed, const Expected& expected,
              const Gate& gate);

}  // namespace mla
