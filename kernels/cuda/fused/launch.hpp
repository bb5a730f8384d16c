// The host side that `splitk` and `persistent` share: the pipeline's parameters, the workspace, and the
// launch.
#pragma once

#include <array>

#include "kernels/common/launch_shape.hpp"
#include "kernels/cuda/fused/partial_store.hpp"
#include "kernels/cuda/fused/planners.hpp"
#include "kernels/cuda/fused/variant.hpp"
#include "mla/kernel.h"

namespace mla::fused {

enum Quantiser : uint8_t { kInKernel, kOneBlock, kTwoPasses };

struct Pipeline {
  int32_t rows;
  int32_t stages;
  int32_t merge;
  int32_t loader;
  int32_t quantiser;  // a parameter of precision fast only, and so the last
};

// A schedule's own parameters followed by the pipeline's.
template <Path ThePath, typename... Own>
constexpr auto params_with_pipeline(Own... own) {
  const auto list = [&](auto... last) {
    return std::array{own...,
                      mla_param{"rows", "query rows (heads x new tokens) of a CTA: 16, 32 or 64", 16, 64},
                      mla_param{"stages", "tiles in flight", 2, kMaxStages},
                      kMergeParam,
                      kLoaderParam,
                      last...};
  };
  if constexpr (ThePath == Path::kHopperFast) {
    return list(mla_param{
        "quantiser", "rounds Q to fp8. 0: in the attention kernel; 1: in one block; 2: in two passes", 0, 2});
  } else {
    return list();
  }
}

void check_pipeline(Path path, const mla_config& config, const Pipeline& pipeline);

// Pipelines worth trying, grouped by rows, with the likeliest of each group first. Empty if there is no
// variant.
std::vector<std::vector<Pipeline>> propose_pipelines(Path path, const mla_config& config,
                                                     const Pipeline& pinned, bool exhaustive);

inline int row_tiles(const mla_config& config, const Pipeline& pipeline) {
  return ceil_div(config.geometry.heads * config.step.q_len, pipeline.rows);
}

// One call of the fused kernel; see launch_shape.hpp.
class Launch {
 public:
  using Pipeline = fused::Pipeline;
  static constexpr uint32_t kFlags = MLA_KERNEL_CLEARS_PADDING;
  static constexpr int64_t kMostCtas = INT32_MAX;
  static void prepare(Path path, const mla_device_info& device);
  static int lanes_per_cta(const Pipeline& /*pipeline*/) { return 1; }

  Launch(Path path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
         const mla_workspace& workspace);

  mla_workspace_size workspace_size() const { return size_; }

  void plan(const EvenSplits& shape, const mla_sequences& sequences, void* stream) const;
  void plan(PlanShape shape, const mla_sequences& sequences, void* stream) const;
  void run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream) const;

 private:
  const mla_config& config_;
  const Variant& variant_;
  Pipeline pipeline_;
  LaunchShape shape_;
  Segment* plan_ = nullptr;
  PartialStore store_;
  uint8_t* query_codes_ = nullptr;
  float* query_scale_ = nullptr;
  std::byte* quantiser_scratch_ = nullptr;
  mla_workspace_size size_{};
};

}  // namespace mla::fused
