// Who reads what of a step's lists. Each layer has lists of its own, so there is nothing to plan for, and a
// CTA works its share out from these few numbers.
//
// Every query token's lists are cut into the same number of parts, and every lane takes an equal run of
// parts.
#pragma once

#include "kernels/common/segment.hpp"

namespace mla::fused {

struct Parts {
  Divisor of_token;
  Divisor of_lane;
  int32_t count;

  static Parts of(int tokens, int of_token, int of_lane) {
    return {Divisor::of(of_token), Divisor::of(of_lane), tokens * of_token};
  }

  int lanes() const { return ceil_div(count, of_lane.value); }
  bool splits_tokens() const { return of_lane.value % of_token.value != 0; }

  // A lane with several parts may end one token and begin another.
  MLA_PORTABLE int slots_of_lane() const { return of_lane.value > 1 ? 2 : 1; }

  MLA_PORTABLE int first_token(int lane) const { return of_token.quotient(lane * of_lane.value); }
  MLA_PORTABLE int last_token(int lane) const {
    return of_token.quotient(lesser((lane + 1) * of_lane.value, count) - 1);
  }

  // The token stands as a sequence with one new token, and its parts as that sequence's positions.
  MLA_PORTABLE Segment segment(int lane, int token) const {
    const int first_part = token * of_token.value;
    const int first_lane = of_lane.quotient(first_part);
    return {.sequence = {token, of_token.value, token, 1},
            .token_begin = greater(lane * of_lane.value - first_part, 0),
            .token_end = lesser((lane + 1) * of_lane.value - first_part, of_token.value),
            .split = lane - first_lane,
            .splits = of_lane.quotient(first_part + of_token.value - 1) - first_lane + 1,
            .first_slot = first_lane * slots_of_lane(),
            .lane = lane};
  }
};

}  // namespace mla::fused
