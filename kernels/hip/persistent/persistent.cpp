// `persistent`, whose splits a second kernel merges.
#include "kernels/common/balanced_schedule.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/hip/fused/launch.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::hip {
namespace {

template <Path ThePath>
struct Persistent : BalancedSchedule<Launch, ThePath> {
  using Params = typename Persistent::BalancedSchedule::Params;
  static constexpr std::array kParams{kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam,
                                      kXcdsParam,      kRowsParam,      kStagesParam};

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals;
    for (const Variant& variant : variants_to_offer(ThePath, config, pinned.pipeline, exhaustive)) {
      std::vector<Params> own = propose_on(variant, config, pinned, exhaustive);
      if (variant.has_ring() && wants_few(config, exhaustive)) own.resize(1);
      proposals.insert(proposals.end(), own.begin(), own.end());
    }
    return proposals;
  }

  static std::vector<Params> propose_on(const Variant& variant, const mla_config& config,
                                        const Params& pinned, bool exhaustive) {
    const int resident = resident_groups(ThePath, variant);
    std::vector<PlanParams> plans{pinned.plan};
    const bool unsplit =
        has_length_hint(config.step) && Persistent::may_go_unsplit(config, pipeline_of(variant, kXcds));
    vary(plans, &PlanParams::max_splits,
         exhaustive ? std::vector{kMaxSplits, 32, 8, 1}
         : unsplit  ? std::vector{kMaxSplits, 1}
                    : std::vector{kMaxSplits});
    vary(plans, &PlanParams::min_chunk, exhaustive ? std::vector{1, 2, 4, 8} : std::vector{1, 3});
    vary(plans, &PlanParams::ctas_per_sm,
         exhaustive           ? std::vector{resident, 1, 2, 3, 4}
         : variant.has_ring() ? std::vector{resident}
                              : std::vector{resident, 3 - resident});
    std::vector<Params> proposals;
    for (const int xcds : unless_pinned(pinned.pipeline.xcds, {kXcds, 1})) {
      // Only the likeliest plan is also tried without the remap.
      const size_t tried = exhaustive || proposals.empty() ? plans.size() : 1;
      for (size_t i = 0; i < tried; ++i) proposals.push_back({plans[i], pipeline_of(variant, xcds)});
    }
    return proposals;
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    const Launch call = Persistent::launch(config, params, workspace);
    if (plans_each_run(config)) {
      call.plan_lists(Persistent::plan_shape(config, params), tensors.lists,
                      cache_count(config.geometry) > 1 ? tensors.lists2 : mla_lists{}, stream);
    }
    call.run(sequences, tensors, stream);
  }
};

}  // namespace

std::vector<mla_kernel> persistent_kernels() {
  return describe_paths<Persistent>(
      {"persistent_gfx950", "persistent_gfx950_fast", "persistent_gfx942", "persistent_gfx942_fast"},
      kHipPersistentHash);
}

}  // namespace mla::hip
