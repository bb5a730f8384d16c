// The host side that `splitk` and `persistent` share: the choice of a variant, the workspace, and the
// launches.
#pragma once

#include "device/hip/cards.hpp"
#include "device/hip/module.hpp"
#include "kernels/common/also_sparse.hpp"
#include "kernels/common/describe.hpp"
#include "kernels/common/launch_shape.hpp"
#include "kernels/hip/fused/arguments.hpp"
#include "kernels/hip/fused/variants.hpp"

namespace mla::hip {

// What tells one family's kernels apart.
struct Path {
  Target target;
  mla_precision precision;
};

struct Pipeline {
  int32_t xcds;
  int32_t rows;
  int32_t stages;
};

inline constexpr mla_param kXcdsParam{
    "xcds", "neighbouring work is kept on one of this many XCDs; 1 is no remap", 1, 16};
inline constexpr mla_param kRowsParam{"rows", "query rows that share one read of the cache", kTileRows, 128};
inline constexpr mla_param kStagesParam{
    "stages", "tiles in LDS; 1 is filled through registers, and more by direct loads", 1, 4};
inline constexpr int kXcds = 8;

void check_device(const Path& path, const mla_device_info& device);
void check_pipeline(const Path& path, const mla_config& config, const Pipeline& pipeline);

// The one without a ring is first, and so the default.
std::vector<Variant> variants_to_offer(const Path& path, const mla_config& config, const Pipeline& pinned,
                                       bool exhaustive);

inline Pipeline pipeline_of(const Variant& variant, int xcds) { return {xcds, variant.rows, variant.stages}; }

// How many workgroups a CU holds at once.
int resident_groups(const Path& path, const Variant& variant);

// Workgroups for each lane of a plan.
int row_tiles(const mla_config& config, const Pipeline& pipeline);

// A sparse step is planned for lists of the usual length, and each run stretches the splits to its own. Long
// lists that no `topk` bounds differ too much for that, so for them a planner is worth a launch in each run.
bool plans_each_run(const mla_config& config);

// The planner of `persistent`, which the indexer uses too.
void load_planner(Card card);
void enqueue_work_plan(Card card, PlanArguments arguments, void* stream);

// One call of the fused kernel; see launch_shape.hpp. A sparse config comes from tokens_as_sequences().
class Launch {
 public:
  using Pipeline = hip::Pipeline;
  static constexpr uint32_t kFlags = 0;
  static constexpr int64_t kMostCtas = most_groups(2 * kThreads);
  static void prepare(const Path& path, const mla_device_info& device);
  static int lanes_per_cta(const Pipeline& /*pipeline*/) { return 1; }

  Launch(const Path& path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
         const mla_workspace& workspace);

  mla_workspace_size workspace_size() const { return size_; }
  void plan(const EvenSplits& even, const mla_sequences& sequences, void* stream) const;
  void plan(const PlanShape& shape, const mla_sequences& sequences, void* stream) const;
  void plan_lists(const PlanShape& shape, const mla_lists& first, const mla_lists& second,
                  void* stream) const;
  // Even splits of lists are cut by the kernel itself, which needs their `split_tile`.
  void run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream,
           int split_tile = 1) const;

 private:
  ListArguments list_arguments(const mla_tensors& tensors, int split_tile) const;

  Path path_;
  const mla_config& config_;
  Pipeline pipeline_;
  LaunchShape shape_;
  Segment* plan_ = nullptr;
  Segment* firsts_ = nullptr;
  Partials partials_{};
  mla_workspace_size size_{};
};

std::string features_of(const Path& path);

// The limits of the grid and the plan count a sparse layer's query tokens too.
template <typename Kernel>
struct DenseOrSparse : AlsoSparse<Kernel> {
  using Params = typename Kernel::Params;

  static void check(const mla_config& config, const Params& params) {
    Kernel::check(tokens_as_sequences(config), params);
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& sequences,
                   const mla_workspace& workspace, void* stream) {
    Kernel::plan(tokens_as_sequences(config), params, sequences, workspace, stream);
  }
};

// A family's kernel for each target and precision. `names` are in the order of this list.
template <template <Path> typename Family>
std::vector<mla_kernel> describe_paths(const std::array<const char*, 4>& names, const char* source_hash) {
  const auto describe = [&]<Path ThePath>(const char* name) {
    static const std::string features = features_of(ThePath);
    return Described<DenseOrSparse<Family<ThePath>>>::as(name, source_hash, MLA_BACKEND_HIP, features.c_str(),
                                                         0, ThePath.precision);
  };
  return {describe.template operator()<Path{kGfx950, MLA_PRECISION_EXACT}>(names[0]),
          describe.template operator()<Path{kGfx950, MLA_PRECISION_FAST}>(names[1]),
          describe.template operator()<Path{kGfx942, MLA_PRECISION_EXACT}>(names[2]),
          describe.template operator()<Path{kGfx942, MLA_PRECISION_FAST}>(names[3])};
}

}  // namespace mla::hip
