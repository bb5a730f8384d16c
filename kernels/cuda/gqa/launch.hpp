#pragma once

#include "kernels/common/launch_shape.hpp"
#include "kernels/cuda/common/planners.hpp"
#include "kernels/cuda/gqa/pipeline.hpp"

namespace mla::gqa {

// What the kernels for pages and for blocks share.
void load_variants(Path path, const mla_device_info& device, bool reading_blocks);
Arguments arguments_for(const mla_config& config, const Pipeline& pipeline, const fused::Schedule& schedule);
void enqueue_attention(const Variant& variant, const Pipeline& pipeline, Arguments& arguments, void* stream);

// One call of the GQA kernel; see launch_shape.hpp.
class Launch {
 public:
  using Pipeline = gqa::Pipeline;
  static constexpr uint32_t kFlags = MLA_KERNEL_CLEARS_PADDING;
  static constexpr int64_t kMostCtas = INT32_MAX;
  static void prepare(Path path, const mla_device_info& device) { load_variants(path, device, false); }
  static int lanes_per_cta(const Pipeline& pipeline) { return greater(pipeline.chunks, 1); }

  Launch(Path path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
         const mla_workspace& workspace);

  mla_workspace_size workspace_size() const { return size_; }

  void plan(const EvenSplits& shape, const mla_sequences& sequences, void* stream) const;
  void plan(PlanShape shape, const mla_sequences& sequences, void* stream) const;
  void run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream) const;

 private:
  void reset_state(void* stream) const;

  const mla_config& config_;
  const Variant& variant_;
  Pipeline pipeline_;
  LaunchShape shape_;
  int row_tiles_;
  Segment* plan_ = nullptr;
  uint32_t* queues_ = nullptr;
  fused::PartialStore store_;
  mla_workspace_size size_{};
};

}  // namespace mla::gqa
