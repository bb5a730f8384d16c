// A work plan that cuts no sequence. With many short ones it is nearly as even as the shared plan, and the
// launch has no merge to wait for.
#pragma once

#include "kernels/common/work_plan.hpp"

namespace mla::fused {

MLA_PORTABLE bool worth_trying_whole(const PlanShape& shape) {
  return shape.batch > shape.lanes && shape.max_splits > 1;
}

MLA_PORTABLE PlanShape without_splits(PlanShape shape) {
  shape.max_splits = 1;
  return shape;
}

// Whether this lane of a plan without splits would take longer than a lane of the shared plan, which beside
// its share loads Q for a sequence that began elsewhere, and merges.
MLA_PORTABLE bool is_overloaded(const PlanShape& shape, int64_t total, const Segment* plan, int lane) {
  int64_t room = shape.share_of(total) + 2 * shape.segment_tiles - 1;
  for (const Segment* segment = plan + lane; segment->exists(); segment = plan + segment->next) {
    room -= sequence_cost(shape, segment->sequence);
    if (segment->next == 0) break;
  }
  return room < 0;
}

}  // namespace mla::fused
