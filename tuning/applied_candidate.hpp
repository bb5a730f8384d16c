// What a candidate does on one step. Its parameters are partly limits: with `ctas=1 splits=128` nothing is
// split.
#pragma once

#include "kernels/candidate.hpp"
#include "mla/kernel.h"
#include "spec/problem.hpp"

namespace mla {

struct AppliedCandidate {
  enum class Cut : uint8_t {
    kUnknown,   // not a built-in kernel that splits
    kCounted,   // each sequence has from `fewest` to `most` splits
    kAtMost,    // `most`, and fewer for a short sequence
    kBalanced,  // by a plan that is made on the device, or from lengths that are not known
  };

  Candidate settings;  // without the limits and the parameters that have no effect
  Cut cut = Cut::kUnknown;
  int fewest = 0;
  int most = 0;

  std::string splits_text() const;  // "4", "1-3", "up to 8", "balanced" or "-"
  std::string text() const;         // "splitk_cpu tile=32, 4 splits"
};

// The device need not be here, nor its backend in this build. A problem with a kv_capacity stands for any
// lengths.
AppliedCandidate apply_candidate(const Candidate& candidate, const Problem& problem,
                                 const mla_device_info& device);

// Also of a backend that this build lacks, whose trials a database may hold.
bool is_project_kernel(const std::string& name);

}  // namespace mla
