// Which tokens account for a wrong row. Values are random, and so nearly at right angles: the row points
// the way of the reference without a token only if that token was lost.
#pragma once

#include "harness/verify/reference.hpp"

namespace mla {

struct StrayToken {
  int position;
  double weight;  // against 1 for all that the row may see
  bool masked;    // It was counted, and must not be; in a list, once too often. Otherwise it was missed.
};

struct RowAccount {
  std::vector<StrayToken> tokens;  // heaviest first; none where only the size is wrong
  double factor;                   // of the row over the reference, where there are no tokens
  double error;                    // that is left
};

// Nothing unless it leaves far less of the error than there was. `allowed` is the gate's.
std::optional<RowAccount> account_for_row(const mla_geometry& geometry, double sm_scale,
                                          const ReferenceSequence& sequence, int query, int head,
                                          std::span<const double> got, std::span<const double> wanted,
                                          double allowed);

}  // namespace mla
