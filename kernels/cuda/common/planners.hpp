// The kernels that make a plan from the lengths on the device.
#pragma once

#include "kernels/common/work_plan.hpp"

namespace mla::fused {

// Another plan, which is made instead where its lanes can be sequences' own with at most `most_tiles` each.
struct ShortPlan {
  PlanShape shape;
  Segment* plan;
  int most_tiles;
  int32_t* taken;  // is set to 0 or 1; null if there is no such plan
};

void load_planners();
void enqueue_plan(const EvenSplits& shape, const mla_sequences& sequences, Segment* plan, void* stream);
void enqueue_plan(const PlanShape& shape, const mla_sequences& sequences, Segment* plan, void* stream,
                  const ShortPlan& other = {});

}  // namespace mla::fused
