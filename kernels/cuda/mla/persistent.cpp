// `persistent` for MLA.
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/mla/either_launch.hpp"

namespace mla::fused::latent {
namespace {

constexpr int kAdaptiveRows = 0;

template <Path ThePath>
struct Persistent : BalancedSchedule<Launch, ThePath> {
  using Schedule = BalancedSchedule<Launch, ThePath>;
  using Params = typename Schedule::Params;
  using Either = EitherLaunch<ThePath>;
  static constexpr auto kParams = params_with_pipeline<ThePath>(
      {"rows", "query rows (heads x new tokens) of a CTA: 16, 32 or 64; 0 adapts them to the lengths",
       kAdaptiveRows, 64},
      kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam);

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    Params likeliest = pinned;
    if (pinned.pipeline.rows == MLA_PARAM_FREE) likeliest.pipeline.rows = kAdaptiveRows;
    std::vector<Params> proposals = propose_fixed(config, with_fixed_rows(config, likeliest), false);
    if (proposals.empty()) return {};
    const Params fixed = proposals.front();
    Params usual = fixed;
    if (find_variant(ThePath, config.geometry, fixed.pipeline.rows, true) != nullptr)
      usual.pipeline.rows = likeliest.pipeline.rows;

    const bool few = wants_few(config, exhaustive);
    proposals = few ? propose_near(config, usual, pinned)
                    : propose_fixed(config, with_fixed_rows(config, pinned), exhaustive);
    // The same kernel under another name would only be timed twice.
    if (!adapts(config, usual)) {
      std::erase_if(proposals,
                    [&](const Params& other) { return std::memcmp(&other, &fixed, sizeof fixed) == 0; });
    }
    proposals.insert(proposals.begin(), usual);
    return proposals;
  }

  static void check(const mla_config& config, const Params& params) {
    Schedule::check(config, with_fixed_rows(config, params));
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    const Params fixed = with_fixed_rows(config, params);
    return adapts(config, params) ? Either(config, fixed, {}).workspace_size()
                                  : Schedule::workspace_size(config, fixed);
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& sequences,
                   const mla_workspace& workspace, void* stream) {
    const Params fixed = with_fixed_rows(config, params);
    if (!adapts(config, params)) return Schedule::plan(config, fixed, sequences, workspace, stream);
    Either(config, fixed, workspace).plan(sequences, stream);
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    const Params fixed = with_fixed_rows(config, params);
    if (!adapts(config, params)) return Schedule::run(config, fixed, sequences, tensors, workspace, stream);
    Either(config, fixed, workspace).run(sequences, tensors, stream);
  }

 private:
  static Params with_fixed_rows(const mla_config& config, Params params) {
    if (params.pipeline.rows == kAdaptiveRows)
      params.pipeline.rows = rows_for_long_sequences(ThePath, config);
    return params;
  }

  static bool adapts(const mla_config& config, const Params& params) {
    return params.pipeline.rows == kAdaptiveRows && Either::suits(config, with_fixed_rows(config, params));
  }

  // For unknown lengths. The plan's limits win only on some, and are left as they are.
  static std::vector<Params> propose_near(const mla_config& config, const Params& usual,
                                          const Params& pinned) {
    if (is_second_choice(ThePath, config)) return {};
    std::vector<Params> proposals{usual, usual};
    proposals[0].pipeline.loader = usual.pipeline.loader == kTmaInPairs ? kTma : kCpAsync;
    const Variant& variant =
        *find_variant(ThePath, config.geometry, with_fixed_rows(config, usual).pipeline.rows);
    if (++proposals[1].pipeline.stages > most_stages(variant, config.device)) proposals.pop_back();
    for (const auto& pipelines :
         propose_pipelines(ThePath, config, with_fixed_rows(config, pinned).pipeline, false))
      proposals.push_back({usual.plan, pipelines.front()});
    return proposals;
  }

  static std::vector<Params> propose_fixed(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector<PlanParams> plans{pinned.plan};
    vary(plans, &PlanParams::ctas_per_sm, exhaustive ? std::vector{1, 2} : std::vector{1});
    vary(plans, &PlanParams::max_splits,
         exhaustive ? std::vector{kMaxSplits, 32, 8, 1} : std::vector{kMaxSplits, 1});
    vary(plans, &PlanParams::min_chunk, exhaustive ? std::vector{1, 2, 4, 8} : std::vector{1, 3});
    std::vector<Params> proposals;
    for (const auto& pipelines : propose_pipelines(ThePath, config, pinned.pipeline, exhaustive)) {
      for (const PlanParams& plan : plans) {
        const bool likeliest = &plan == &plans.front();
        const bool too_coarse = plan.max_splits == 1 && !Schedule::may_go_unsplit(config, pipelines.front());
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
