#include "kernels/hip/fused/launch.hpp"

#include <bit>

#include "kernels/common/arena.hpp"
#include "kernels/hip/self_test/self_test.hpp"

namespace mla::hip {

const void* latent_image(int arch);
const void* ring_image(int arch);
const void* grouped_image(int arch);
const void* blocks_image(int arch);
const void* sparse_image(int arch);
const void* schedule_image(int arch);

namespace {

struct Instance {
  const char* name;
  Variant variant;
};

#define MLA_INSTANCE(name, ...) Instance{#name, MLA_HIP_VARIANT(__VA_ARGS__)},
constexpr std::array kInstances{MLA_HIP_LATENT_VARIANTS(MLA_INSTANCE) MLA_HIP_GROUPED_VARIANTS(MLA_INSTANCE)
                                    MLA_HIP_BLOCK_VARIANTS(MLA_INSTANCE) MLA_HIP_SPARSE_VARIANTS(MLA_INSTANCE)
                                        MLA_HIP_RING_VARIANTS(MLA_INSTANCE)};

struct Modules {
  Module latent{latent_image};
  Module ring{ring_image};
  Module grouped{grouped_image};
  Module blocks{blocks_image};
  Module sparse{sparse_image};
  Module schedule{schedule_image};

  Module& of(const Instance& instance) {
    if (instance.variant.has_ring()) return ring;
    if (instance.variant.reads_blocks()) return blocks;
    return instance.variant.is_sparse() ? sparse : instance.variant.gqa ? grouped : latent;
  }
};

Modules& modules() {
  static Modules loaded;
  return loaded;
}

Card card_of(const Path& path, const mla_device_info& device) { return {device.index, path.target.arch}; }

bool is_on_path(const Path& path, const Variant& variant) {
  return (variant.multiplied == Number::kFp8) == (path.precision == MLA_PRECISION_FAST) &&
         (!variant.has_ring() || path.target.arch == kGfx950.arch);
}

bool reads_format(const Path& path, const Variant& variant, int kv_format) {
  if (variant.listed == Listed::kFp8) return kv_format == MLA_KV_FP8 || kv_format == MLA_KV_FP8_FNUZ;
  if (variant.listed == Listed::kDsv32) return kv_format == MLA_KV_FP8_DSV32;
  if (variant.listed == Listed::kDsv4) return kv_format == MLA_KV_FP8_DSV4;
  const std::array<int, 4> formats{MLA_KV_BF16, MLA_KV_FP16, path.target.fp8, MLA_KV_MXFP4};  // by Number
  return formats.at(static_cast<size_t>(variant.stored)) == kv_format;
}

// The one of 16 rows and one stage, which comes before the rings.
const Instance* find_instance(const Path& path, const mla_geometry& geometry) {
  // An fp8 Q is widened to whichever type suits the cache.
  const bool in_fp16 = geometry.q_dtype == MLA_DTYPE_FP8 ? geometry.kv_format == MLA_KV_FP16
                                                         : geometry.q_dtype == MLA_DTYPE_FP16;
  const Number query = in_fp16 ? Number::kFp16 : Number::kBf16;
  const auto* found = std::ranges::find_if(kInstances, [&](const Instance& instance) {
    const Variant& variant = instance.variant;
    return is_on_path(path, variant) && variant.gqa == (geometry.op == MLA_OP_GQA) &&
           variant.is_sparse() == is_sparse(geometry) &&
           variant.reads_blocks() == (geometry.index_block > 0) &&
           reads_format(path, variant, geometry.kv_format) &&
           (variant.multiplied == query || variant.multiplied == Number::kFp8) &&
           geometry.qk_dim <= variant.qk_dim && geometry.v_dim <= variant.v_dim;
  });
  return found == kInstances.end() ? nullptr : found;
}

const Instance* find_instance(const Path& path, const mla_geometry& geometry, const Pipeline& pipeline) {
  const Instance* plain = find_instance(path, geometry);
  if (plain == nullptr || (pipeline.stages > 1 && geometry.qk_dim < kLeastRingDim)) return nullptr;
  Variant wanted = plain->variant;
  wanted.rows = pipeline.rows;
  wanted.stages = pipeline.stages;
  const auto* found = std::ranges::find(kInstances, wanted, &Instance::variant);
  return found != kInstances.end() && is_on_path(path, wanted) ? found : nullptr;
}

void require_forms_of(const Variant& variant, int q_dtype, const Faults& faults) {
  require_forms(faults, {q_dtype == MLA_DTYPE_FP16 ? Form::kFloatToFp16 : Form::kFloatToBf16});
  const bool bf16 = variant.multiplied == Number::kBf16;
  require_forms(faults,
                {bf16 ? Form::kMfmaBf16 : Form::kMfmaFp16, bf16 ? Form::kFloatToBf16 : Form::kFloatToFp16});
  if (q_dtype == MLA_DTYPE_FP8 || variant.stored == Number::kFp8 ||
      (variant.is_sparse() && variant.listed != Listed::kHalves))
    require_forms(faults, {bf16 ? Form::kFp8ToBf16 : Form::kFp8ToFp16});
  if (variant.stored == Number::kMxfp4) require_forms(faults, {Form::kFp4ToBf16});
  if (!variant.has_ring()) return;
  require_forms(faults, {Form::kDirectLoad, Form::kNarrowDirectLoad});
  if (variant.transposes())
    require_forms(faults,
                  {variant.stored == Number::kFp8 ? Form::kTransposedBytes : Form::kTransposedHalves});
  if (variant.multiplied == Number::kFp8) require_forms(faults, {Form::kWideMfmaFp8});
}

[[noreturn]] void refuse(const Path& path, const mla_geometry& geometry) {
  require(!is_sparse(geometry),
          "computes only sparse mla up to 576/512, with a 16-bit cache in Q's type, either fp8, or a packed "
          "cache on a bf16 Q");
  const Format format = format_of(geometry.kv_format);
  require(format.scaling != Scaling::kPerTensor || geometry.kv_format == path.target.fp8,
          "reads {} only in sparse layers; this card's fp8 is {}", format.name,
          kKvFormats.of(path.target.fp8));
  require(geometry.index_block == 0,
          "reads blocks only for heads up to 128, from fp8 or a 16-bit cache in Q's type");
  fail(MLA_ERROR_UNSUPPORTED,
       "computes only mla up to 576/512 and gqa up to 512, with a 16-bit cache in Q's type, and mxfp4 only "
       "for mla on a bf16 Q");
}

// The workgroups among which one KV head's query rows are divided.
int head_tiles(const mla_config& config, int rows) {
  const int heads = group_size(config.geometry);
  return config.geometry.index_block > 0 ? ceil_div(heads, rows) * config.step.q_len
                                         : ceil_div(heads * config.step.q_len, rows);
}

BlockArguments block_arguments(const mla_config& config) {
  if (config.geometry.index_block == 0) return {};
  return {Divisor::of(config.geometry.index_block),
          Divisor::of(head_tiles(config, kTileRows) / config.step.q_len)};
}

}  // namespace

std::string features_of(const Path& path) {
  return fmt::format(
      "mla q_bf16 q_fp16 window soft_cap sinks chunk non_causal cp_size cp_rank cp_interleave q_len_16 {}",
      path.precision == MLA_PRECISION_FAST
          ? kKvFormats.of(path.target.fp8)
          : "gqa bf16 fp16 fp8 fp8_fnuz mxfp4 fp8_dsv32 fp8_dsv4 topk compress q_fp8 "
            "head_scales index_block index_lists");
}

void check_device(const Path& path, const mla_device_info& device) {
  require(device.index == kEmulatorIndex || device.arch == path.target.arch,
          "needs gfx{}, and this GPU is gfx{}", path.target.arch, device.arch);
  require(is_built(path.target), "this build has no gfx{} code", path.target.arch);
  const Faults& faults = self_test_faults(device.index, path.target);
  require_forms(faults, {Form::kLaneExchange});
  if (path.precision == MLA_PRECISION_FAST)
    require_forms(faults, {Form::kMfmaFp8, Form::kFloatToFp8, Form::kFp16ToFloat});
}

void check_pipeline(const Path& path, const mla_config& config, const Pipeline& pipeline) {
  const mla_geometry& geometry = config.geometry;
  if (find_instance(path, geometry) == nullptr) refuse(path, geometry);
  const Instance* instance = find_instance(path, geometry, pipeline);
  require(instance != nullptr,
          "has no form with rows={} and stages={} for this layer. Beside 16 and 1, gfx950 has rings for "
          "dense mla from 512 columns on a bf16 Q: 16 or 64 rows in 2 stages, and 16, 32 or 128 in 4",
          pipeline.rows, pipeline.stages);
  require_forms_of(instance->variant, geometry.q_dtype, self_test_faults(config.device.index, path.target));
  const int64_t rows = int64_t{config.step.batch} * config.step.q_len * geometry.heads;
  require(2 * rows <= kMostGroups, "needs more CTAs than a grid has");  // to merge
}

void Launch::prepare(const Path& path, const mla_device_info& device) {
  const Card card = card_of(path, device);
  for (const Instance& instance : kInstances) {
    if (is_on_path(path, instance.variant)) modules().of(instance).function(card, instance.name);
  }
  for (const char* name : {"plan_evenly", "plan_work", "merge_splits"})
    modules().schedule.function(card, name);
}

std::vector<Variant> variants_to_offer(const Path& path, const mla_config& config, const Pipeline& pinned,
                                       bool exhaustive) {
  // Wider tiles would be more than half empty, and much narrower ones read the cache many times.
  const int query_rows = group_size(config.geometry) * config.step.q_len;
  const int widest = std::clamp<int>(std::bit_ceil<unsigned>(query_rows), kTileRows, kRowsParam.max);
  const int narrowest = exhaustive ? kTileRows : std::max(widest / 2, kTileRows);
  std::vector<Variant> variants;
  for (const int stages : unless_pinned(pinned.stages, {1, 2, 4})) {
    for (const int rows : unless_pinned(pinned.rows, {16, 32, 64, 128})) {
      const bool is_pinned = pinned.rows != MLA_PARAM_FREE;
      const bool suits = is_pinned || stages == 1 || (rows >= narrowest && rows <= widest);
      const Instance* instance = find_instance(path, config.geometry, {kXcds, rows, stages});
      if (instance != nullptr && suits) variants.push_back(instance->variant);
    }
  }
  return variants;
}

int resident_groups(const Path& path, const Variant& variant) {
  const int64_t by_registers = 2 * kThreads / variant.threads();
  return static_cast<int>(std::min(path.target.lds_bytes / variant.lds_bytes(), by_registers));
}

int row_tiles(const mla_config& config, const Pipeline& pipeline) {
  return config.geometry.kv_heads * head_tiles(config, pipeline.rows);
}

bool plans_each_run(const mla_config& config) {
  constexpr int kLongList = 1024;
  return is_sparse(config.geometry) && config.geometry.topk == 0 && config.step.kv_capacity > kLongList;
}

void load_planner(Card card) { modules().schedule.function(card, "plan_work"); }

void enqueue_work_plan(Card card, PlanArguments arguments, void* stream) {
  arguments.shape.window = 0;
  modules().schedule.launch(card, "plan_work", 1, arguments, stream);
}

Launch::Launch(const Path& path, const mla_config& config, const Pipeline& pipeline, const LaunchShape& shape,
               const mla_workspace& workspace)
    : path_(path), config_(config), pipeline_(pipeline), shape_(shape) {
  Arena state(workspace.state);
  plan_ = state.take<Segment>(shape.plan_entries);
  firsts_ = state.take<Segment>(config.step.batch);
  Arena scratch(workspace.scratch);
  partials_.rows = config.step.q_len * config.geometry.heads;
  const size_t rows = static_cast<size_t>(shape.slots) * partials_.rows;
  partials_.sums = scratch.take<float>(rows * config.geometry.v_dim);
  partials_.weights = scratch.take<Partials::Weight>(rows);
  size_ = {state.used_bytes(), scratch.used_bytes()};
}

void Launch::plan(const EvenSplits& even, const mla_sequences& sequences, void* stream) const {
  if (is_sparse(config_.geometry)) return;
  const PlanShape shape{even.batch, even.q_len, even.page_size, 0, even.tile};
  modules().schedule.launch(
      card_of(path_, config_.device), "plan_evenly", ceil_div(shape_.lanes, kGroupThreads),
      PlanArguments{shape, config_.geometry, sequences, even.splits, plan_, firsts_}, stream);
}

void Launch::plan(const PlanShape& shape, const mla_sequences& sequences, void* stream) const {
  if (plans_each_run(config_)) return;
  if (is_sparse(config_.geometry))
    return plan_lists(shape, {.width = longest_expected(config_.step)}, {}, stream);
  enqueue_work_plan(card_of(path_, config_.device), {shape, config_.geometry, sequences, {}, plan_, firsts_},
                    stream);
}

void Launch::plan_lists(const PlanShape& shape, const mla_lists& first, const mla_lists& second,
                        void* stream) const {
  const PlanArguments lists{
      .shape = shape, .plan = plan_, .firsts = firsts_, .is_sparse = true, .lists = {first, second}};
  enqueue_work_plan(card_of(path_, config_.device), lists, stream);
}

ListArguments Launch::list_arguments(const mla_tensors& tensors, int split_tile) const {
  ListArguments lists{};
  if (!is_sparse(config_.geometry)) return lists;
  for (int cache = 0; cache < cache_count(config_.geometry); ++cache) {
    lists.caches[cache] = ListedCache::of(config_.geometry, tensors, cache);
    lists.page_sizes[cache] = Divisor::of(lists.caches[cache].page_size);
  }
  if (shape_.even_splits > 0) {
    lists.tile = Divisor::of(round_up(split_tile, kListTile));
    lists.splits = Divisor::of(shape_.even_splits);
    lists.firsts = firsts_;
  }
  return lists;
}

void Launch::run(const mla_sequences& sequences, const mla_tensors& tensors, void* stream,
                 int split_tile) const {
  const mla_geometry& geometry = config_.geometry;
  const Card card = card_of(path_, config_.device);
  const Instance& instance = *find_instance(path_, geometry, pipeline_);
  const AttentionArguments attention{.geometry = geometry,
                                     .sequences = sequences,
                                     .tensors = tensors,
                                     .plan = plan_,
                                     .partials = partials_,
                                     .page_size = Divisor::of(geometry.page_size),
                                     .group_heads = Divisor::of(group_size(geometry)),
                                     .row_tiles = Divisor::of(head_tiles(config_, pipeline_.rows)),
                                     .tasks = Divisor::of(row_tiles(config_, pipeline_)),
                                     .xcds = Divisor::of(pipeline_.xcds),
                                     .groups = shape_.lanes * row_tiles(config_, pipeline_),
                                     .q_len = config_.step.q_len,
                                     .lists = list_arguments(tensors, split_tile),
                                     .blocks = block_arguments(config_)};
  modules().of(instance).launch(card, instance.name, attention.groups, attention, stream,
                                instance.variant.threads());
  if (shape_.slots == 0) return;

  // A lane has eight splits in flight, so more of them are worth sharing among lanes.
  const int column_lanes = shape_.usual_splits > 8 || geometry.v_dim <= 64 ? 16 : 64;
  const int panels = ceil_div(geometry.v_dim, 4 * column_lanes);
  const MergeArguments merge{.geometry = geometry,
                             .sequences = sequences,
                             .out = tensors.out,
                             .lse = tensors.lse,
                             .sinks = tensors.sinks,
                             .firsts = firsts_,
                             .partials = partials_,
                             .column_lanes = column_lanes,
                             .panels = panels,
                             .items = config_.step.batch * partials_.rows * panels,
                             .q_len = config_.step.q_len,
                             .is_sparse = is_sparse(geometry)};
  modules().schedule.launch(card, "merge_splits", ceil_div(merge.items, kGroupThreads / 64), merge, stream);
}

}  // namespace mla::hip
