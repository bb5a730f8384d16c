// The kernels that make a plan from the lengths on the device.
#pragma once

#include "kernels/common/work_plan.hpp"

namespace mla::fused {

void load_planners();
void enqueue_plan(const EvenSplits& shape, const mla_sequences& sequences, Segment* plan, void* stream);
void enqueue_plan(const PlanShape& shape, const mla_sequences& sequences, Segment* plan, void* stream);

}  // namespace mla::fused
