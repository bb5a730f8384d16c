// `splitk` and `persistent` for sparse MLA.
#include "kernels/common/also_sparse.hpp"
#include "kernels/cuda/common/enqueue.hpp"
#include "kernels/cuda/common/list_kernel.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/mla/lists/arguments.hpp"
#include "kernels/cuda/mla/variant.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::fused::latent {
namespace {

constexpr int kAdaptiveRows = 0;

bool has_bulk_copies(Path path, const mla_geometry& geometry, const Variant& variant) {
  return path == Path::kHopper && variant.converts_query && geometry.qk_dim == variant.qk_dim;
}

ListSource source_of(const mla_geometry& geometry, const mla_tensors& tensors, int cache, int first_part) {
  if (cache == cache_count(geometry)) return {};
  const ListedCache listed = ListedCache::of(geometry, tensors, cache);
  return {listed.lists, listed.side.codes, packed_scales_offset(geometry.kv_format, listed.page_size),
          Divisor::of(listed.page_size), first_part};
}

// For list_kernel.hpp.
struct TokenLists {
  struct Pipeline {
    int32_t rows;
    int32_t stages;
    int32_t loader;
  };

  static constexpr std::array kParams{
      mla_param{"rows", "heads of a CTA: 16, 32 or 64; 0 adapts them to the batch", kAdaptiveRows, 64},
      mla_param{"stages", "the most tiles in flight", 2, kMaxStages},
      mla_param{"loader", "0: cp.async; 1: TMA, where it can copy a row", 0, 1}};

  static mla_config by_token(const mla_config& config) { return tokens_as_sequences(config); }

  static void prepare(Path path, const mla_device_info& device) {
    const CurrentGpu gpu(device.index);
    for (const Variant& variant : all_variants()) {
      if (variant.path == path && variant.reads_lists)
        allow_shared_memory(variant.function, shared_limit_bytes(path, device));
    }
  }

  static void check(Path path, const mla_config& config, const Pipeline& pipeline) {
    require(is_sparse(config.geometry), "reads only token lists");
    check_variant(path, config, pipeline.rows == kAdaptiveRows ? 16 : pipeline.rows);
  }

  // Widths beyond the one that holds all heads are of no use.
  template <typename Visit>
  static void for_each_form(Path path, const mla_config& config, Pipeline pipeline, Visit&& visit) {
    if (pipeline.rows != kAdaptiveRows) return visit(pipeline);
    for (pipeline.rows = 16; pipeline.rows == 16 || pipeline.rows < 2 * config.geometry.heads;
         pipeline.rows *= 2) {
      const Variant* variant = find_variant(path, config.geometry, pipeline.rows);
      if (variant == nullptr || !takes_query(*variant, config.geometry)) break;
      visit(pipeline);
    }
  }

  static std::vector<Pipeline> propose(Path path, const mla_config& config, const Pipeline& pinned,
                                       bool follows_the_batch, bool exhaustive) {
    if (!is_sparse(config.geometry)) return {};
    std::vector<int> widths;
    for_each_form(path, config, {kAdaptiveRows},
                  [&](const Pipeline& form) { widths.insert(widths.begin(), form.rows); });
    if (follows_the_batch && widths.size() > 1) widths.insert(widths.begin(), kAdaptiveRows);
    std::vector pipelines{pinned};
    vary(pipelines, &Pipeline::rows, widths);
    vary(pipelines, &Pipeline::loader,
         path == Path::kHopper ? std::vector<int>{kTma, kCpAsync} : std::vector<int>{kCpAsync});
    vary(pipelines, &Pipeline::stages, exhaustive ? std::vector{4, 2, 3, 5} : std::vector{4, 3});
    if (!exhaustive) keep_near_the_first(pipelines, 1);
    return pipelines;
  }

  static ListLoad load(const mla_config& config, const Pipeline& pipeline) {
    const ListCosts costs = pipeline.rows == 16   ? ListCosts{5.7F, 1.6F, 2.0F, 1.5F}
                            : pipeline.rows == 32 ? ListCosts{6.2F, 1.85F, 3.5F, 2.3F}
                                                  : ListCosts{6.8F, 2.6F, 6.0F, 7.5F};
    return ListLoad::of(config, ceil_div(config.geometry.heads, std::max(pipeline.rows, 1)), costs);
  }

  static PartialStore store(Path /*path*/, const mla_config& config, const Pipeline& pipeline, int64_t slots,
                            Arena& state) {
    return {pipeline.rows, config.geometry.v_dim, static_cast<size_t>(slots), kSameLaunch, state, state};
  }

  static void run(Path path, const mla_config& config, const Pipeline& pipeline, const Schedule& schedule,
                  const Parts& parts, const PartialStore& store, const mla_sequences& /*sequences*/,
                  const mla_tensors& tensors, void* stream) {
    const mla_geometry& geometry = config.geometry;
    const Variant& variant = *find_variant(path, geometry, pipeline.rows);
    const int stages = std::min(pipeline.stages, most_stages(variant, config.device));
    // The second cache's tiles go on where a full window's end.
    const int second_part = ceil_div(geometry.window, 64) % parts.of_token.value;
    ListArguments arguments{
        {.schedule = schedule},
        {source_of(geometry, tensors, 0, 0), source_of(geometry, tensors, 1, second_part)},
        pipeline.loader == kTma && has_bulk_copies(path, geometry, variant) ? 1 : 0,
        schedule.row_tiles.value == 1 && config.step.q_len == 1 ? 1 : 0};
    describe_call(arguments, by_token(config), store, variant.ring_tiles(stages), {}, tensors);
    arguments.extras.parts = parts;
    enqueue(variant.function, schedule.ctas, variant.threads, variant.shared_bytes(stages), false, &arguments,
            stream);
  }
};

}  // namespace

std::vector<mla_kernel> sparse_kernels() {
  return describe_list_kernels<TokenLists>(
      {"splitk_sparse_sm90", "persistent_sparse_sm90", "splitk_sparse_sm80", "persistent_sparse_sm80"},
      kCudaMlaHash,
      "mla q_bf16 q_fp16 q_fp8 bf16 fp16 fp8 fp8_dsv32 fp8_dsv4 topk compress window soft_cap sinks "
      "q_len_16");
}

}  // namespace mla::fused::latent
