#include "kernels/cuda/gqa/launch.hpp"

#include <algorithm>
#include <bit>

#include "kernels/cuda/common/enqueue.hpp"

namespace mla::gqa {
namespace {

Layout layout_of(const Pipeline& pipeline) {
  const auto log2 = [](int power) { return std::countr_zero(static_cast<uint32_t>(power)); };
  const int groups = pipeline.rows / kWarpRows;
  return {log2(pipeline.heads), log2(groups), log2(pipeline.warps / groups / pipeline.heads),
          log2(pipeline.tokens)};
}

}  // namespace

const std::vector<Variant>& all_variants() {
  static const std::vector<Variant> variants = [] {
    std::vector<Variant> all;
    for (const auto& list : {hopper_half, hopper_quantised, hopper_extras, ampere_half, ampere_quantised})
      std::ranges::copy(list(), std::back_inserter(all));
    return all;
  }();
  return variants;
}

const Variant* find_variant(Path path, const mla_geometry& geometry) {
  const auto found = std::ranges::find_if(all_variants(), [&](const Variant& variant) {
    const bool holds = variant.qk_dim >= geometry.qk_dim && variant.v_dim >= geometry.v_dim;
    const bool is_usual = variant.qk_dim == geometry.qk_dim && variant.v_dim == geometry.v_dim &&
                          !fused::Extras::are_needed_by(geometry);
    return variant.path == path && variant.kv_format == geometry.kv_format &&
           variant.reads_blocks == (geometry.index_block > 0) && (variant.has_extras ? holds : is_usual);
  });
  return found == all_variants().end() ? nullptr : &*found;
}

void load_variants(Path path, const mla_device_info& device, bool reading_blocks) {
  const CurrentGpu gpu(device.index);
  for (const Variant& variant : all_variants()) {
    if (variant.path != path || variant.reads_blocks != reading_blocks) continue;
    fused::allow_shared_memory(variant.function, fused::shared_limit_bytes(path, device));
    if (!reading_blocks) fused::allow_shared_memory(merge_kernel(variant), 0);
  }
  if (!reading_blocks) fused::load_planners();
}

Arguments arguments_for(const mla_config& config, const Pipeline& pipeline, const fused::Schedule& schedule) {
  return {.schedule = schedule,
          .layout = layout_of(pipeline),
          .group = Divisor::of(group_size(config.geometry)),
          .head_tiles = Divisor::of(head_tiles(config, pipeline)),
          .prefetch = pipeline.prefetch};
}

void enqueue_attention(const Variant& variant, const Pipeline& pipeline, Arguments& arguments, void* stream) {
  fused::enqueue(variant.function, arguments.schedule.ctas, kLoadThreads + 32 * pipeline.warps,
                 shared_bytes(variant, pipeline), false, &arguments, stream);
}

Launch::Launch(Path path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
               const mla_workspace& workspace)
    : config_(config),
      variant_(*find_variant(path, config.geometry)),
      pipeline_(pipeline),
      shape_(shape),
      row_tiles_(row_tiles(config, pipeline)) {
  Arena state(workspace.state);
  Arena scratch(workspace.scratch);
  plan_ = reinterpret_cast<Segment*>(
      state.take<std::byte>(fused::plan_bytes(shape.plan_entries, config.step.batch)));
  if (lanes_per_cta(pipeline) > 1) queues_ = state.take<uint32_t>(row_tiles_);
  store_ = fused::PartialStore(pipeline.heads * pipeline.rows, variant_.v_dim,
                               int64_t{shape.slots} * row_tiles_, pipeline.merge, state, scratch);
  size_ = {state.used_bytes(), scratch.used_bytes()};
}

void Launch::reset_state(void* stream) const {
  store_.vacate_mailboxes(stream);
  if (queues_ == nullptr) return;
  check_cuda(cudaMemsetAsync(queues_, 0, row_tiles_ * sizeof(uint32_t), static_cast<cudaStream_t>(stream)),
             "clearing the queues");
}

void Launch::plan(const EvenSplits& shape, const mla_sequences& sequences, void* stream) const {
  reset_state(stream);
  fused::enqueue_plan(shape, fused::Masking(config_.geometry), sequences, plan_, stream);
}

// A token of a CTA may be 128 bytes or 4 KiB, so the plan's tiles and costs go by bytes. An SM reads about 35
// KiB a microsecond.
void Launch::plan(PlanShape shape, const mla_sequences& sequences, void* stream) const {
  constexpr int kTileBytes = 18 << 10;
  constexpr int kSegmentBytes = 64 << 10;
  constexpr int kLeastBytes = 96 << 10;  // A short segment has no tiles to hide its start and its end behind.
  // Each warp's rows take as long as a byte a column, which with many rows is the longer.
  const int token_bytes =
      pipeline_.heads * std::max(variant_.tile_row_bytes, pipeline_.rows / kWarpRows * variant_.mean_dim());
  const int tile = std::clamp(static_cast<int>(std::bit_floor<uint32_t>(kTileBytes / token_bytes)),
                              kSliceTokens, shape.tile.value);
  if (shape.min_chunk > 1) shape.min_chunk *= shape.tile.value / tile;
  shape.tile = Divisor::of(tile);
  shape.segment_tiles = ceil_div(kSegmentBytes, tile * token_bytes);
  shape.least_tiles = shape.spare_tiles = ceil_div(kLeastBytes, tile * token_bytes);
  reset_state(stream);
  fused::enqueue_plan(shape, fused::Masking(config_.geometry), sequences, plan_, stream);
}

void Launch::run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream) const {
  const int starting_lanes = shape_.lanes / lanes_per_cta(pipeline_);
  Arguments arguments =
      arguments_for(config_, pipeline_, fused::schedule_of(plan_, shape_, row_tiles_, starting_lanes));
  arguments.queues = queues_;
  arguments.lanes = shape_.lanes;
  arguments.starting_lanes = starting_lanes;
  fused::describe_call(arguments, config_, store_, pipeline_.stages, sequences, tensors);
  enqueue_attention(variant_, pipeline_, arguments, stream);
  if (store_.needs_second_kernel())
    fused::enqueue(merge_kernel(variant_), shape_.lanes * row_tiles_, fused::kMergeThreads, 0,
                   variant_.path != Path::kAmpere, &arguments, stream);
}

}  // namespace mla::gqa
