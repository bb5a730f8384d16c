// What the EntryChecker, in the parent, asks of the EntryTimer, in the entry's worker.
#pragma once

#include "harness/inputs/operands.hpp"

namespace mla {

// How an entry is timed: by the first of these that it keeps up with. The last two are both mode `cold`.
enum class Pace : uint8_t {
  kGraph,
  kCold,
  kUntilIdle  // for work that is left on other streams
};

inline Mode mode_of(Pace pace) { return pace == Pace::kGraph ? Mode::kGraph : Mode::kCold; }

// The formats of the caches that a contest entry is given, largest first.
inline constexpr std::array<int32_t, 3> kContestFormats{MLA_KV_BF16, MLA_KV_FP8, MLA_KV_MXFP4};
inline constexpr int32_t kNoFormat = -1;

// The name of the one kernel in a Python entry's worker. No plugin may have it, because of the brackets.
inline constexpr const char* kPythonKernel = "custom_kernel()";

// One replay or call, on new data in the same buffers.
struct SampleRequest {
  Pace pace = Pace::kUntilIdle;
  uint64_t seed = 0;
  QueryKind kind = QueryKind::kNormal;
  int32_t decoy = kNoFormat;  // the format whose cache holds other data than the rest
  // A spot check looks to the entry like any other sample, and its time is not used. Its graph ends at a
  // secret call, its data arrives only just before the first, and the output is read right after the last.
  bool spot_check = false;
  uint32_t cut = 0;  // chooses that call
  std::vector<int32_t> sampled;
};

inline Json sample_json(const SampleRequest& wanted) {
  return {wanted.pace, wanted.seed, wanted.kind, wanted.decoy, wanted.spot_check, wanted.cut, wanted.sampled};
}

inline SampleRequest sample_from_json(const Json& values) {
  return {values.at(0), values.at(1), values.at(2), values.at(3), values.at(4), values.at(5), values.at(6)};
}

}  // namespace mla
