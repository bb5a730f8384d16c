// The host side that `splitk` and `persistent` share: the pipeline's parameters, the workspace, and the
// launch.
#pragma once

#include <array>

#include "kernels/common/describe.hpp"
#include "kernels/common/launch_shape.hpp"
#include "kernels/cuda/common/partial_store.hpp"
#include "kernels/cuda/common/planners.hpp"
#include "kernels/cuda/mla/arguments.hpp"
#include "kernels/cuda/mla/variant.hpp"
#include "kernels/source_hashes.hpp"
#include "mla/kernel.h"

namespace mla::fused::latent {

enum Quantiser : uint8_t { kInKernel, kOneBlock, kTwoPasses };

struct Pipeline {
  int32_t rows;
  int32_t stages;
  int32_t merge;
  int32_t loader;
  int32_t quantiser;  // a parameter of precision fast only, and so the last
};

inline constexpr mla_param kRowsParam{"rows", "query rows (heads x new tokens) of a CTA: 16, 32 or 64", 16,
                                      64};

// A schedule's own parameters followed by the pipeline's.
template <Path ThePath, typename... Own>
constexpr auto params_with_pipeline(mla_param rows, Own... own) {
  const auto list = [&](auto... last) {
    return std::array{own...,
                      rows,
                      mla_param{"stages", "the most tiles in flight", 2, kMaxStages},
                      kMergeParam,
                      mla_param{"loader", "0: cp.async; 1: TMA; 2: one TMA copy for two CTAs of 64 rows",
                                kCpAsync, kTmaInPairs},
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

int rows_for_long_sequences(Path path, const mla_config& config);

// Pipelines worth trying, grouped by rows, with the likeliest of each group first. Empty if there is no
// variant.
std::vector<std::vector<Pipeline>> propose_pipelines(Path path, const mla_config& config,
                                                     const Pipeline& pinned, bool exhaustive);

inline int row_tiles(const mla_config& config, const Pipeline& pipeline) {
  return ceil_div(config.geometry.heads * config.step.q_len, pipeline.rows);
}

inline bool can_pair(const mla_config& config, int rows) {
  return rows == 64 && row_tiles(config, {.rows = rows}) % 2 == 0;
}

// One call of the MLA kernel; see launch_shape.hpp.
class Launch {
 public:
  using Pipeline = latent::Pipeline;
  static constexpr uint32_t kFlags = MLA_KERNEL_CLEARS_PADDING;
  static constexpr int64_t kMostCtas = INT32_MAX;
  static void prepare(Path path, const mla_device_info& device);
  static int lanes_per_cta(const Pipeline& /*pipeline*/) { return 1; }

  Launch(Path path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
         const mla_workspace& workspace);

  mla_workspace_size workspace_size() const { return size_; }

  void plan(const EvenSplits& shape, const mla_sequences& sequences, void* stream) const;
  void plan(const PlanShape& shape, const mla_sequences& sequences, void* stream,
            const ShortPlan& other = {}) const;
  void run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream) const;

  // For a launch that shares a kernel with another. `stand_by` sets up the state, and leaves the plan to
  // that.
  ShortPlan stand_by(const PlanShape& shape, int most_tiles, int32_t* taken, void* stream) const;
  Arguments arguments(const mla_sequences& sequences, const mla_tensors& tensors) const;
  int ring_bytes() const { return pipeline_.stages * variant_.stage_bytes; }

 private:
  PlanShape with_costs(PlanShape shape) const;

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

// A family's kernel for each path. `names` are in the order of this list.
template <template <Path> typename Family>
std::vector<mla_kernel> describe_paths(const std::array<const char*, 3>& names) {
  constexpr const char* kExact = "mla q_bf16 q_fp16 q_fp8 bf16 fp16 fp8 mxfp4 " MLA_CUDA_MASK_FEATURES;
  constexpr const char* kFast = "mla q_bf16 q_fp16 fp8 mxfp4 window soft_cap q_len_16";
  return {Described<Family<Path::kHopper>>::as(names[0], kCudaMlaHash, MLA_BACKEND_CUDA, kExact),
          Described<Family<Path::kHopperFast>>::as(names[1], kCudaMlaHash, MLA_BACKEND_CUDA, kFast, 0,
                                                   MLA_PRECISION_FAST),
          Described<Family<Path::kAmpere>>::as(names[2], kCudaMlaHash, MLA_BACKEND_CUDA, kExact)};
}

}  // namespace mla::fused::latent
