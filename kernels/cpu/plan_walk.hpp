#pragma once

#include <omp.h>

#include "kernels/common/work_plan.hpp"
#include "mla/kernel.h"

namespace mla::cpu {

// The threads call `work(segment, thread)` on a work plan's segments, and then `merge(segment)` on one of
// each split sequence.
template <typename Work, typename Merge>
void walk_plan(const mla_config& config, const PlanShape& shape, const Segment* plan, const Work& work,
               const Merge& merge) {
#pragma omp parallel num_threads(config.device.units)
  {
#pragma omp for schedule(dynamic)
    for (int lane = 0; lane < shape.lanes; ++lane) {
      for (const Segment* segment = plan + lane; segment->exists(); segment = plan + segment->next) {
        work(*segment, omp_get_thread_num());
        if (segment->next == 0) break;
      }
    }
    // A sequence's second split always opens a lane.
#pragma omp for nowait
    for (int lane = 0; lane < shape.lanes; ++lane) {
      if (plan[lane].exists() && plan[lane].split == 1) merge(plan[lane]);
    }
  }
}

}  // namespace mla::cpu
