// Flash-decoding: every sequence is cut into the same number of even splits, one CTA each.
#pragma once

#include "kernels/common/launch_shape.hpp"
#include "kernels/common/split_counts.hpp"

namespace mla {

inline constexpr mla_param kSplitTileParam{"tile", "splits are whole numbers of this many tokens", 16, 1024};

// All of a GPU kernel (describe.hpp) but its list of parameters and its proposals.
template <typename Launch, auto ThePath>
struct EvenSchedule {
  struct Params {
    SplitCount count;
    int32_t tile;
    typename Launch::Pipeline pipeline;
  };

  static constexpr uint32_t kFlags = Launch::kFlags;

  static int64_t tasks(const mla_config& config, const typename Launch::Pipeline& pipeline) {
    return int64_t{config.step.batch} * row_tiles(config, pipeline);
  }

  static int splits(const mla_config& config, const Params& params) {
    const int wanted =
        params.count.resolve(tasks(config, params.pipeline),
                             ceil_div(visible_tokens(config, config.step.kv_capacity), params.tile));
    return std::max(wanted, least_splits(config));
  }

  static Launch launch(const mla_config& config, const Params& params, const mla_workspace& workspace) {
    const int count = splits(config, params);
    const int lanes = count * config.step.batch;
    // A count with no target must give the same bits whatever the batch and its capacity.
    const LaunchShape shape{.lanes = lanes,
                            .plan_entries = lanes,
                            .slots = count > 1 ? lanes : 0,
                            .even_splits = count,
                            .usual_splits = params.count.ctas == 0 ? params.count.splits : count};
    return {ThePath, config, params.pipeline, shape, workspace};
  }

  static void available(const mla_device_info& device) { check_device(ThePath, device); }
  static void prepare(const mla_device_info& device) { Launch::prepare(ThePath, device); }

  static void check(const mla_config& config, const Params& params) {
    check_pipeline(ThePath, config, params.pipeline);
    require(tasks(config, params.pipeline) * splits(config, params) <= Launch::kMostCtas,
            "needs more CTAs than a grid has");
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    return launch(config, params, {}).workspace_size();
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& sequences,
                   const mla_workspace& workspace, void* stream) {
    const EvenSplits shape{config.step.batch,         config.step.q_len,
                           config.geometry.page_size, config.geometry.window,
                           Divisor::of(params.tile),  Divisor::of(splits(config, params))};
    launch(config, params, workspace).plan(shape, sequences, stream);
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    launch(config, params, workspace).run(sequences, tensors, stream);
  }
};

}  // namespace mla
