// `splitk` for MLA.
#include "kernels/common/even_schedule.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/mla/launch.hpp"

namespace mla::fused::latent {
namespace {

template <Path ThePath>
struct SplitK : EvenSchedule<Launch, ThePath> {
  using Params = typename SplitK::EvenSchedule::Params;
  static constexpr auto kParams =
      params_with_pipeline<ThePath>(kRowsParam, kSplitsParam, kCtasParam, kSplitTileParam);

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    const bool second_choice = is_second_choice(ThePath, config);
    const int longest = visible_tokens(config, longest_expected(config.step));
    std::vector<Params> proposals;
    for (const auto& pipelines : propose_pipelines(ThePath, config, pinned.pipeline, exhaustive)) {
      const int64_t task_count = SplitK::tasks(config, pipelines.front());
      const int others = exhaustive ? kMaxSplits : second_choice || !proposals.empty() ? 1 : 5;
      const bool sms_idle = task_count * ceil_div(longest, 64) < config.device.units;
      for (const int tile :
           unless_pinned(pinned.tile, exhaustive || sms_idle ? std::vector{64, 32} : std::vector{64})) {
        const auto counts =
            propose_split_counts(pinned.count, task_count, config.device.units, ceil_div(longest, tile),
                                 exhaustive || tile == 64 || pinned.tile == tile ? others : 0);
        for (const SplitCount& count : counts) {
          const size_t tried = exhaustive || &count == &counts.front() ? pipelines.size() : 1;
          for (size_t i = 0; i < tried; ++i) proposals.push_back({count, tile, pipelines[i]});
        }
      }
    }
    return thinned(proposals, config, pinned.count, exhaustive);
  }
};

}  // namespace

std::vector<mla_kernel> splitk_kernels() {
  return describe_paths<SplitK>({"splitk_sm90", "splitk_sm90_fast", "splitk_sm80"});
}

}  // namespace mla::fused::latent
