// `persistent` for MLA.
#include "kernels/common/balanced_schedule.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/mla/launch.hpp"

namespace mla::fused::latent {
namespace {

template <Path ThePath>
struct Persistent : BalancedSchedule<Launch, ThePath> {
  using Params = typename Persistent::BalancedSchedule::Params;
  static constexpr auto kParams =
      params_with_pipeline<ThePath>(kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam);

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector<PlanParams> plans{pinned.plan};
    vary(plans, &PlanParams::ctas_per_sm, exhaustive ? std::vector{1, 2} : std::vector{1});
    vary(plans, &PlanParams::max_splits,
         exhaustive ? std::vector{kMaxSplits, 32, 8, 1} : std::vector{kMaxSplits, 1});
    vary(plans, &PlanParams::min_chunk, exhaustive ? std::vector{1, 2, 4, 8} : std::vector{1, 3});
    std::vector<Params> proposals;
    for (const auto& pipelines : propose_pipelines(ThePath, config, pinned.pipeline, exhaustive)) {
      for (const PlanParams& plan : plans) {
        const bool likeliest = &plan == &plans.front();
        const bool too_coarse =
            plan.max_splits == 1 && !Persistent::may_go_unsplit(config, pipelines.front());
        if (!exhaustive && !likeliest && too_coarse) continue;
        const size_t tried = exhaustive || likeliest ? pipelines.size() : 1;
        for (size_t i = 0; i < tried; ++i) proposals.push_back({plan, pipelines[i]});
      }
    }
    return proposals;
  }
};

}  // namespace

std::vector<mla_kernel> persistent_kernels() {
  return describe_paths<Persistent>({"persistent_sm90", "persistent_sm90_fast", "persistent_sm80"});
}

}  // namespace mla::fused::latent
