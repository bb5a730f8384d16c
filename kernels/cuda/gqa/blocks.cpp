// `splitk` and `persistent` for GQA on lists of blocks.
#include "kernels/cuda/common/enqueue.hpp"
#include "kernels/cuda/common/list_kernel.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/gqa/launch.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::gqa {
namespace {

// For list_kernel.hpp.
struct BlockLists {
  using Pipeline = gqa::Pipeline;
  static constexpr auto kParams = kLayoutParams;

  static mla_config by_token(mla_config config) {
    const mla_step& step = config.step;
    const int topk = std::max(config.geometry.topk, 1);
    config.step = {.batch = step.batch * step.q_len,
                   .q_len = 1,
                   .kv_capacity = topk,
                   .max_kv_len = std::min(step.max_kv_len, topk)};
    return config;
  }

  static void prepare(Path path, const mla_device_info& device) { load_variants(path, device, true); }

  static void check(Path path, const mla_config& config, const Pipeline& pipeline) {
    require(config.geometry.index_block > 0, "reads only lists of blocks");
    check_pipeline(path, config, pipeline);
  }

  template <typename Visit>
  static void for_each_form(Path /*path*/, const mla_config& /*config*/, const Pipeline& pipeline,
                            Visit&& visit) {
    visit(pipeline);
  }

  // KV heads may have lists of their own, so several in a CTA would read no longer runs of memory.
  static std::vector<Pipeline> propose(Path path, const mla_config& config, Pipeline pinned,
                                       bool /*follows_the_batch*/, bool /*exhaustive*/) {
    if (config.geometry.index_block == 0) return {};
    pinned.heads = unless_pinned(pinned.heads, {1}).front();
    std::vector<Pipeline> pipelines;
    for (const Occupant& offer : propose_for_any_length(path, config, pinned)) {
      if (offer.ctas_per_sm == 1) pipelines.push_back(offer.pipeline);
    }
    return pipelines;
  }

  static fused::ListLoad load(const mla_config& config, const Pipeline& pipeline) {
    constexpr float kBytesAMicrosecond = 35 << 10;
    const int64_t tile_bytes = 64 * pipeline.heads * token_bytes(config.geometry) / config.geometry.kv_heads;
    return fused::ListLoad::of(config, row_tiles(config, pipeline),
                               {4, static_cast<float>(tile_bytes) / kBytesAMicrosecond, 2, 1.5F});
  }

  static fused::PartialStore store(Path path, const mla_config& config, const Pipeline& pipeline,
                                   int64_t slots, Arena& state) {
    return {pipeline.heads * pipeline.rows,
            find_variant(path, config.geometry)->v_dim,
            static_cast<size_t>(slots),
            fused::kSameLaunch,
            state,
            state};
  }

  static void run(Path path, const mla_config& config, const Pipeline& pipeline,
                  const fused::Schedule& schedule, const fused::Parts& parts,
                  const fused::PartialStore& store, const mla_sequences& sequences,
                  const mla_tensors& tensors, void* stream) {
    const mla_geometry& geometry = config.geometry;
    Arguments arguments = arguments_for(by_token(config), pipeline, schedule);
    arguments.blocks = {Divisor::of(geometry.index_block), Divisor::of(config.step.q_len),
                        geometry.index_lists > 1 ? tensors.list_stride_bytes : 0};
    fused::describe_call(arguments, config, store, pipeline.stages, sequences, tensors);
    arguments.extras.parts = parts;
    enqueue_attention(*find_variant(path, geometry), pipeline, arguments, stream);
  }
};

}  // namespace

std::vector<mla_kernel> block_kernels() {
  return fused::describe_list_kernels<BlockLists>(
      {"splitk_blocks_sm90", "persistent_blocks_sm90", "splitk_blocks_sm80", "persistent_blocks_sm80"},
      kCudaGqaHash,
      "gqa q_bf16 q_fp16 q_fp8 bf16 fp16 fp8 head_scales topk index_block index_lists soft_cap sinks "
      "non_causal q_len_16");
}

}  // namespace mla::gqa
