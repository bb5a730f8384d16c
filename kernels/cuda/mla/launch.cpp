#include "kernels/cuda/mla/launch.hpp"

#include "device/cuda_check.hpp"
#include "kernels/cuda/common/enqueue.hpp"
#include "kernels/cuda/common/quantise.hpp"
#include "kernels/cuda/mla/tensor_map.hpp"

namespace mla::fused::latent {

void Launch::prepare(Path path, const mla_device_info& device) {
  const CurrentGpu gpu(device.index);
  for (const Variant& variant : all_variants()) {
    if (variant.path != path || variant.reads_lists) continue;
    allow_shared_memory(variant.function, shared_limit_bytes(path, device));
    allow_shared_memory(merge_kernel(variant), 0);
  }
  load_planners();
  if (path != Path::kAmpere) load_tensor_map_encoder();
  if (path == Path::kHopperFast) gpu_quantise::load();
}

Launch::Launch(Path path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
               const mla_workspace& workspace)
    : config_(config),
      variant_(*find_variant(path, config.geometry, pipeline.rows)),
      pipeline_(pipeline),
      shape_(shape) {
  pipeline_.stages = std::min(pipeline.stages, most_stages(variant_, config.device));
  Arena state(workspace.state);
  Arena scratch(workspace.scratch);
  plan_ =
      reinterpret_cast<Segment*>(state.take<std::byte>(plan_bytes(shape.plan_entries, config.step.batch)));
  store_ = PartialStore(variant_.rows, variant_.v_dim, int64_t{shape.slots} * row_tiles(config, pipeline),
                        pipeline.merge, state, scratch);
  if (pipeline.quantiser != kInKernel) {
    const mla_geometry& geometry = config.geometry;
    query_codes_ = scratch.take<uint8_t>(size_t{1} * config.step.batch * config.step.q_len * geometry.heads *
                                         geometry.qk_dim);
    query_scale_ = scratch.take<float>(1);
    quantiser_scratch_ = scratch.take<std::byte>(gpu_quantise::scratch_bytes());
  }
  size_ = {state.used_bytes(), scratch.used_bytes()};
}

void Launch::plan(const EvenSplits& shape, const mla_sequences& sequences, void* stream) const {
  store_.vacate_mailboxes(stream);
  enqueue_plan(shape, Masking(config_.geometry), sequences, plan_, stream);
}

PlanShape Launch::with_costs(PlanShape shape) const {
  // The fastest of 1 to 6 on an H200. With 64 rows, a 16-bit cache has Q read ahead, like a tile.
  shape.segment_tiles = variant_.rows < 64 ? 2 : variant_.converts_query ? 4 : 3;
  shape.least_tiles = variant_.rows == 64 ? 4 : 2;
  return shape;
}

void Launch::plan(const PlanShape& shape, const mla_sequences& sequences, void* stream,
                  const ShortPlan& other) const {
  store_.vacate_mailboxes(stream);
  enqueue_plan(with_costs(shape), Masking(config_.geometry), sequences, plan_, stream, other);
}

ShortPlan Launch::stand_by(const PlanShape& shape, int most_tiles, int32_t* taken, void* stream) const {
  store_.vacate_mailboxes(stream);
  return {with_costs(shape), plan_, most_tiles, taken};
}

Arguments Launch::arguments(const mla_sequences& sequences, const mla_tensors& tensors) const {
  const int most_tokens = pipeline_.loader == kCpAsync ? 0 : variant_.halves_stages ? 32 : 64;
  const int box_tokens = std::min(box_tokens_for(config_.geometry.page_size), most_tokens);
  Arguments arguments{.cache_map = box_tokens > 0
                                       ? map_cache(config_, tensors.k, box_tokens, variant_.box_row_bytes)
                                       : CUtensorMap{},
                      .schedule = schedule_of(plan_, shape_, row_tiles(config_, pipeline_), shape_.lanes),
                      .query_codes = query_codes_,
                      .query_scale = query_scale_,
                      .box_tokens = box_tokens,
                      .paired = pipeline_.loader == kTmaInPairs && can_pair(config_, pipeline_.rows) ? 1 : 0};
  describe_call(arguments, config_, store_, variant_.ring_tiles(pipeline_.stages), sequences, tensors);
  return arguments;
}

void Launch::run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream) const {
  const mla_geometry& geometry = config_.geometry;
  Arguments arguments = this->arguments(sequences, tensors);
  if (pipeline_.quantiser != kInKernel) {
    const auto passes =
        pipeline_.quantiser == kOneBlock ? gpu_quantise::Passes::kOneBlock : gpu_quantise::Passes::kTwo;
    gpu_quantise::enqueue_query_to_fp8(geometry, config_.step, sequences, tensors, passes, query_codes_,
                                       query_scale_, quantiser_scratch_, stream);
  }
  const int ctas = arguments.schedule.ctas;
  enqueue(variant_.function, ctas, variant_.threads, variant_.shared_bytes(pipeline_.stages),
          pipeline_.quantiser != kInKernel, &arguments, stream, arguments.paired != 0);
  if (store_.needs_second_kernel()) {
    enqueue(merge_kernel(variant_), ctas, kMergeThreads, 0, variant_.path != Path::kAmpere, &arguments,
            stream);
  }
}

}  // namespace mla::fused::latent
