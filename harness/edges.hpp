// A route serves far more than the shape that it was timed on. These small calls stand for the rest: odd
// lengths, empty rows, ragged batches, other query lengths, and each way to give the pages. Token lists
// have holes and repeats, and end in either way.
#pragma once

#include "dispatch/table.hpp"
#include "harness/inputs/operands.hpp"

namespace mla {

struct EdgeCall {
  Problem problem;  // with listed lengths
  mla_step step;
  IndexForm form;

  std::string text() const;
};

// They depend only on the problem's geometry, scale and q_len.
std::vector<EdgeCall> edge_calls(const Problem& problem);

// The same lengths in the problem's own step, for a kernel that refuses other steps. The last call has equal
// ones, for a kernel that refuses the rest too.
std::vector<EdgeCall> edge_calls_within(const Problem& problem);

// Equal where passing the edge calls means the same.
std::string edge_key(const Problem& problem, const Candidate& candidate, const std::string& kernel_hash,
                     const DeviceDescription& device);

}  // namespace mla
