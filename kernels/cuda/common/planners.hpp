// The kernels that make a plan from the lengths on the device.
#pragma once

#include "kernels/common/work_plan.hpp"
#include "kernels/cuda/common/masking.hpp"

namespace mla::fused {

// Another plan, which is made instead where its lanes can be sequences' own with at most `most_tiles` each.
struct ShortPlan {
  PlanShape shape;
  Segment* plan;
  int most_tiles;
  int32_t* taken;  // is set to 0 or 1; null if there is no such plan
};

void load_planners();
// The masking takes the place of the shapes' window.
void enqueue_plan(const EvenSplits& shape, const Masking& masking, const mla_sequences& sequences,
                  Segment* plan, void* stream);
void enqueue_plan(PlanShape shape, const Masking& masking, const mla_sequences& sequences, Segment* plan,
                  void* stream, ShortPlan other = {});

}  // namespace mla::fused
