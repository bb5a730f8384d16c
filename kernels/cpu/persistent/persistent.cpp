// The threads walk a work plan that gives each the same number of tokens.
#include "kernels/common/also_sparse.hpp"
#include "kernels/common/plan_params.hpp"
#include "kernels/cpu/families.hpp"
#include "kernels/cpu/fused/attention.hpp"
#include "kernels/cpu/plan_walk.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::cpu {
namespace {

struct Persistent {
  struct Params : PlanParams {
    int32_t tile;
  };

  static constexpr std::array kParams{kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam, kTileParam};

  static std::vector<Params> propose(const mla_config& /*config*/, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals{pinned};
    vary(proposals, &Params::ctas_per_sm, exhaustive ? std::vector{1, 2, 4} : std::vector{1, 4});
    vary(proposals, &Params::max_splits, exhaustive ? std::vector{kMaxSplits, 1} : std::vector{kMaxSplits});
    vary(proposals, &Params::min_chunk, exhaustive ? std::vector{1, 4} : std::vector{1});
    vary(proposals, &Params::tile, exhaustive ? std::vector{32, 16, 64} : std::vector{32});
    return proposals;
  }

  static void check(const mla_config& config, const Params& /*params*/) { check_geometry(config.geometry); }

  // It cuts runs of entries, to which the masks have been applied.
  static PlanShape shape_of(const mla_config& config, const Params& params) {
    PlanShape shape = params.shape(config, 1);
    shape.window = 0;
    return shape;
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    const PlanShape shape = shape_of(config, params);
    return {shape.entries() * sizeof(Segment),
            FusedAttention(config, params.tile, shape.slots(), nullptr).scratch_bytes()};
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& sequences,
                   const mla_workspace& workspace, void* /*stream*/) {
    if (has_lists(config.geometry)) return;  // Each layer has its own lists, so each run plans.
    plan_sequences(
        shape_of(config, params), [&](int index) { return seen_part(config, sequences, index); },
        static_cast<Segment*>(workspace.state));
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* /*stream*/) {
    const Call call{config, sequences, tensors};
    const PlanShape shape = shape_of(config, params);
    const FusedAttention fused(config, params.tile, shape.slots(), workspace.scratch);
    auto* plan = static_cast<Segment*>(workspace.state);
    if (has_lists(config.geometry))
      plan_sequences(
          shape, [&](int index) { return call.sequence(index); }, plan);
    const auto live = [&](const Segment& planned) {
      return planned.fitted_to(call.sequence(planned.sequence.index), 0);
    };
    walk_plan(
        config, shape, plan,
        [&](const Segment& segment, int thread) { fused.attend(call, live(segment), thread); },
        [&](const Segment& segment) { fused.merge(call, live(segment)); });
  }
};

}  // namespace

std::vector<mla_kernel> persistent_kernels() {
  return {Described<AlsoSparse<Persistent>>::as("persistent_cpu", kCpuPersistentHash, MLA_BACKEND_CPU,
                                                kFusedFeatures)};
}

}  // namespace mla::cpu
