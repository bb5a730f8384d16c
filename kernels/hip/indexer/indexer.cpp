// The host side of the indexer: its parameters, its workspace and its launches.
#include "kernels/common/arena.hpp"
#include "kernels/common/plan_params.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/hip/fused/launch.hpp"
#include "kernels/hip/indexer/arguments.hpp"
#include "kernels/hip/self_test/self_test.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::hip {

const void* indexer_image(int arch);

namespace {

constexpr mla_param kPartsParam{"parts", "the most workgroups that share the choice of a new token", 1, 32};

struct IndexerParams {
  PlanParams plan;
  int32_t parts;
};

Module& indexer_module() {
  static Module module(indexer_image);
  return module;
}

// All of a call that the step decides. With a null workspace it only knows its sizes.
struct IndexerLayout {
  IndexerArguments arguments{};
  PlanArguments planning{};
  mla_workspace_size size{};

  IndexerLayout(const mla_config& config, const IndexerParams& params, const mla_workspace& workspace) {
    const mla_geometry& geometry = config.geometry;
    const mla_step& step = config.step;
    const int head_tiles = ceil_div(geometry.heads, kTileRows);
    const int task_queries = kMostHeadTiles / head_tiles;
    const int tasks = ceil_div(step.q_len, task_queries);
    const PlanShape shape = params.plan.shape(config, tasks);
    Arena state(workspace.state);
    planning = {.shape = shape,
                .geometry = geometry,
                .plan = state.take<Segment>(shape.entries()),
                .firsts = state.take<Segment>(step.batch)};

    const int rows = step.batch * step.q_len;
    const int most_keys = keys_to_score(geometry, step.kv_capacity);
    const int most_parts = parts_for(most_keys, geometry.topk, params.parts, kLeastPartKeys);
    Arena scratch(workspace.scratch);
    const auto take_rows = [&](int length) {
      const int64_t stride = round_up(length, kLaneLogits);
      return GradeRows{scratch.take<uint32_t>(rows * stride), stride};
    };
    arguments = {.geometry = geometry,
                 .plan = planning.plan,
                 .page_size = Divisor::of(geometry.page_size),
                 .xcds = Divisor::of(kXcds),
                 .q_len = step.q_len,
                 .rows = rows,
                 .head_tiles = head_tiles,
                 .task_queries = task_queries,
                 .tasks = Divisor::of(tasks),
                 .scoring_groups = shape.lanes * tasks,
                 .most_parts = most_parts,
                 .keys = take_rows(most_keys),
                 .finalists = take_rows(most_parts > 1 ? most_parts * geometry.topk : 0)};
    arguments.finalist_positions = scratch.take<int32_t>(rows * arguments.finalists.stride);
    size = {state.used_bytes(), scratch.used_bytes()};
  }

  bool may_score() const { return arguments.keys.stride > 0; }
};

template <Target TheTarget>
struct PagedIndexer {
  using Params = IndexerParams;
  static constexpr std::array kParams{kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam, kPartsParam};

  static void available(const mla_device_info& device) {
    check_device({TheTarget, MLA_PRECISION_EXACT}, device);
    require_forms(self_test_faults(device.index, TheTarget), {Form::kMfmaFp8});
  }

  // A workgroup's waves take a tile each, so fewer than four leave some idle.
  static std::vector<Params> propose(const mla_config& /*config*/, const Params& pinned, bool exhaustive) {
    std::vector<PlanParams> plans{pinned.plan};
    vary(plans, &PlanParams::min_chunk, exhaustive ? std::vector{4, 8, 16} : std::vector{4});
    vary(plans, &PlanParams::max_splits, {kMaxSplits});
    vary(plans, &PlanParams::ctas_per_sm, exhaustive ? std::vector{2, 1, 4} : std::vector{2, 1});
    std::vector<Params> proposals;
    for (const int parts : unless_pinned(pinned.parts, {16, 1})) {
      for (const PlanParams& plan : plans) proposals.push_back({plan, parts});
    }
    return proposals;
  }

  static void check(const mla_config& config, const Params& params) {
    constexpr int kMostHeads = kMostHeadTiles * kTileRows;
    require(config.geometry.heads <= kMostHeads, "takes at most {} heads", kMostHeads);
    require(int64_t{config.step.batch} * config.step.q_len * params.parts <= kMostGroups,
            "needs more CTAs than a grid has");
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    return IndexerLayout(config, params, {}).size;
  }

  static void prepare(const mla_device_info& device) {
    load_planner(card_of(device));
    for (const char* name : {"index_logits", "index_parts", "index_finalists"})
      indexer_module().function(card_of(device), name);
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& sequences,
                   const mla_workspace& workspace, void* stream) {
    IndexerLayout layout(config, params, workspace);
    layout.planning.sequences = sequences;
    if (layout.may_score()) enqueue_work_plan(card_of(config.device), layout.planning, stream);
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    IndexerLayout layout(config, params, workspace);
    IndexerArguments& arguments = layout.arguments;
    arguments.sequences = sequences;
    arguments.tensors = tensors;
    arguments.key_scales = ListedCache::of(config.geometry, tensors, 0).side.scales;
    const auto launch = [&](const char* name, int groups) {
      indexer_module().launch(card_of(config.device), name, groups, arguments, stream);
    };
    if (layout.may_score()) launch("index_logits", arguments.scoring_groups);
    launch("index_parts", arguments.rows * arguments.most_parts);
    if (arguments.most_parts > 1) launch("index_finalists", arguments.rows);
  }

 private:
  static Card card_of(const mla_device_info& device) { return {device.index, TheTarget.arch}; }
};

}  // namespace

std::vector<mla_kernel> indexer_kernels() {
  const auto describe = []<Target TheTarget>(const char* name) {
    return Described<PagedIndexer<TheTarget>>::as(name, kHipIndexerHash, MLA_BACKEND_HIP,
                                                  "indexer fp8_indexer q_fp8 topk compress q_len_16");
  };
  return {describe.operator()<kGfx950>("persistent_indexer_gfx950"),
          describe.operator()<kGfx942>("persistent_indexer_gfx942")};
}

}  // namespace mla::hip
