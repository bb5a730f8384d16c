// `splitk` and `verify` for GQA: the same even splits, tried for different ends.
#include "kernels/common/even_schedule.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/gqa/launch.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::gqa {
namespace {

template <Path ThePath>
struct SplitK : EvenSchedule<Launch, ThePath> {
  using Params = typename SplitK::EvenSchedule::Params;
  static constexpr auto kParams =
      params_around_pipeline(std::array{kSplitsParam, kCtasParam, kSplitTileParam});

  // Each pipeline with the splits that fill the device, and the likeliest with `others` more counts.
  static std::vector<Params> propose_with(const mla_config& config, const Params& pinned, bool exhaustive,
                                          int tile, int others) {
    const int tiles = ceil_div(visible_tokens(config, longest_expected(config.step)), tile);
    const int more = exhaustive ? kMaxSplits : is_second_choice(ThePath, config) ? 1 : others;
    std::vector<Params> proposals;
    for (const auto& pipelines : propose_pipelines(ThePath, config, pinned.pipeline, exhaustive)) {
      const bool first_group = proposals.empty();
      for (const Pipeline& pipeline : pipelines) {
        const int64_t tasks = SplitK::tasks(config, pipeline);
        const auto offer = [&](int places, int further) {
          for (const SplitCount& count : propose_split_counts(pinned.count, tasks, places, tiles, further))
            proposals.push_back({count, tile, pipeline});
        };
        const bool leading = &pipeline == &pipelines.front();
        // With many splits, slightly fewer may leave the longest share as it is, and less to merge.
        const int least = 8 * tasks <= config.device.units ? 1 : 0;
        offer(config.device.units, leading && (first_group || exhaustive) ? more : least);
        if (two_share_an_sm(ThePath, config, pipeline)) offer(2 * config.device.units, 0);
      }
    }
    return proposals;
  }

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    return thinned(propose_all(config, pinned, exhaustive), config, pinned.count, exhaustive);
  }

  static std::vector<Params> propose_all(const mla_config& config, const Params& pinned, bool exhaustive) {
    const auto tile_or = [&](int tokens) { return unless_pinned(pinned.tile, {tokens}).front(); };
    std::vector<Params> proposals = propose_with(config, pinned, exhaustive, tile_or(64), 5);
    if (proposals.empty() || pinned.pipeline.rows != MLA_PARAM_FREE || is_second_choice(ThePath, config))
      return proposals;
    // On a small batch, sharing the rows among CTAs leaves less to merge than sharing the tokens does.
    const Pipeline likeliest = proposals.front().pipeline;
    if (likeliest.rows == kWarpRows || 4 * SplitK::tasks(config, likeliest) > config.device.units)
      return proposals;
    Params narrower = pinned;
    narrower.pipeline.rows = likeliest.rows / 2;
    narrower.pipeline.heads = likeliest.heads;
    std::ranges::copy(propose_with(config, narrower, exhaustive, tile_or(32), 2),
                      std::back_inserter(proposals));
    return proposals;
  }
};

// For checking draft tokens. One CTA has all rows of a KV head, so that K and V are read once for them all,
// and a sequence is cut as finely as a product allows, since the batch alone leaves most SMs idle.
template <Path ThePath>
struct Verify : SplitK<ThePath> {
  using Params = typename SplitK<ThePath>::Params;

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    const int tile = unless_pinned(pinned.tile, {kSliceTokens}).front();
    std::vector<Params> proposals = Verify::propose_with(config, pinned, exhaustive, tile, 7);
    if (config.step.q_len == 1 && !exhaustive && !proposals.empty()) proposals = {proposals.front()};
    return thinned(proposals, config, pinned.count, exhaustive);
  }

  static void check(const mla_config& config, const Params& params) {
    SplitK<ThePath>::check(config, params);
    require(head_tiles(config, params.pipeline) == 1,
            "needs all query rows of a KV head in one CTA, which holds {}", params.pipeline.rows);
  }
};

}  // namespace

std::vector<mla_kernel> splitk_kernels() {
  return {Described<SplitK<Path::kHopper>>::as("splitk_gqa_sm90", kCudaGqaHash, MLA_BACKEND_CUDA, kFeatures),
          Described<SplitK<Path::kAmpere>>::as("splitk_gqa_sm80", kCudaGqaHash, MLA_BACKEND_CUDA, kFeatures)};
}

std::vector<mla_kernel> verify_kernels() {
  return {Described<Verify<Path::kHopper>>::as("verify_sm90", kCudaGqaHash, MLA_BACKEND_CUDA, kFeatures),
          Described<Verify<Path::kAmpere>>::as("verify_sm80", kCudaGqaHash, MLA_BACKEND_CUDA, kFeatures)};
}

}  // namespace mla::gqa
