// A fixed grid that walks a work plan, so that ragged lengths cost no more than even ones.
#pragma once

#include "kernels/common/describe.hpp"
#include "kernels/common/launch_shape.hpp"
#include "kernels/common/plan_params.hpp"
#include "kernels/common/split_counts.hpp"

namespace mla {

// All of a GPU kernel (describe.hpp) but its list of parameters and its proposals.
template <typename Launch, auto ThePath>
struct BalancedSchedule {
  struct Params {
    PlanParams plan;
    typename Launch::Pipeline pipeline;
  };

  static constexpr uint32_t kFlags = Launch::kFlags;

  static PlanShape plan_shape(const mla_config& config, const Params& params) {
    PlanShape plan = params.plan.shape(config, row_tiles(config, params.pipeline));
    plan.lanes *= Launch::lanes_per_cta(params.pipeline);
    plan.max_splits = std::max(plan.max_splits, least_splits(config));
    return plan;
  }

  // Whole sequences balance only where there are many.
  static bool may_go_unsplit(const mla_config& config, const typename Launch::Pipeline& pipeline) {
    return int64_t{2} * config.step.batch * row_tiles(config, pipeline) >= config.device.units;
  }

  static Launch launch(const mla_config& config, const Params& params, const mla_workspace& workspace) {
    const PlanShape plan = plan_shape(config, params);
    const LaunchShape shape{.lanes = plan.lanes,
                            .plan_entries = plan.entries(),
                            .slots = plan.max_splits > 1 ? plan.slots() : 0,
                            .usual_splits = std::min(plan.lanes / plan.batch, plan.max_splits)};
    return {ThePath, config, params.pipeline, shape, workspace};
  }

  static void available(const mla_device_info& device) { check_device(ThePath, device); }
  static void prepare(const mla_device_info& device) { Launch::prepare(ThePath, device); }

  static void check(const mla_config& config, const Params& params) {
    check_pipeline(ThePath, config, params.pipeline);
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    return launch(config, params, {}).workspace_size();
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& sequences,
                   const mla_workspace& workspace, void* stream) {
    launch(config, params, workspace).plan(plan_shape(config, params), sequences, stream);
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    launch(config, params, workspace).run(sequences, tensors, stream);
  }
};

}  // namespace mla
