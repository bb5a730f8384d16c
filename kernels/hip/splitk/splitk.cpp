// `splitk`, whose splits a second kernel merges.
#include "kernels/common/even_schedule.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/hip/fused/launch.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::hip {
namespace {

template <Path ThePath>
struct SplitK : EvenSchedule<Launch, ThePath> {
  using Params = typename SplitK::EvenSchedule::Params;
  static constexpr std::array kParams{kSplitsParam, kCtasParam, kSplitTileParam,
                                      kXcdsParam,   kRowsParam, kStagesParam};

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals;
    for (const Variant& variant : variants_to_offer(ThePath, config, pinned.pipeline, exhaustive))
      std::ranges::copy(propose_on(variant, config, pinned, exhaustive), std::back_inserter(proposals));
    return proposals;
  }

  static std::vector<Params> propose_on(const Variant& variant, const mla_config& config,
                                        const Params& pinned, bool exhaustive) {
    const Pipeline remapped = pipeline_of(variant, kXcds);
    const int tile = pinned.tile == MLA_PARAM_FREE ? variant.tile_tokens() : pinned.tile;
    const int most_tiles = ceil_div(visible_tokens(config, longest_expected(config.step)), std::max(tile, 1));
    const int neighbours = variant.has_ring() ? 2 : 6;
    std::vector<Params> proposals;
    for (int resident = resident_groups(ThePath, variant); resident > 0; --resident) {
      const int others = exhaustive ? kMaxSplits : proposals.empty() ? neighbours : 0;
      const auto counts = propose_split_counts(pinned.count, SplitK::tasks(config, remapped),
                                               resident * config.device.units, most_tiles, others);
      for (const SplitCount& count : counts) {
        proposals.push_back({count, tile, remapped});
        if (exhaustive || &count == &counts.front())
          proposals.push_back({count, tile, pipeline_of(variant, 1)});
      }
    }
    return thinned(proposals, config, pinned.count, exhaustive);
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    SplitK::launch(config, params, workspace).run(sequences, tensors, stream, params.tile);
  }
};

}  // namespace

std::vector<mla_kernel> splitk_kernels() {
  return describe_paths<SplitK>(
      {"splitk_gfx950", "splitk_gfx950_fast", "splitk_gfx942", "splitk_gfx942_fast"}, kHipSplitkHash);
}

}  // namespace mla::hip
