// `persistent` for GQA. With several chunks for each CTA, the plan's lanes are taken from a queue.
#include "kernels/common/balanced_schedule.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/gqa/launch.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::gqa {
namespace {

template <Path ThePath>
struct Persistent : BalancedSchedule<Launch, ThePath> {
  using Params = typename Persistent::BalancedSchedule::Params;
  static constexpr auto kParams = params_around_pipeline(
      std::array{kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam},
      mla_param{"chunks", "pieces of the work for each CTA; all but its first come from a queue", 1, 16});

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals;
    for (const auto& [pipeline, ctas_per_sm] : propose_for_any_length(ThePath, config, pinned.pipeline))
      proposals.push_back({{ctas_per_sm, kMaxSplits, 1}, pipeline});
    if (wants_few(config, exhaustive)) return proposals;
    std::vector<Params> all = propose_all(config, pinned, exhaustive);
    if (!proposals.empty()) all.insert(all.begin(), proposals.front());
    return all;
  }

  static std::vector<Params> propose_all(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals;
    const auto offer = [&](Pipeline pipeline, int ctas_per_sm, int min_chunk, int chunks) {
      if (chunks > 1) {
        pipeline.chunks = chunks;
        pipeline.merge = fused::kSecondKernel;
      }
      proposals.push_back({{ctas_per_sm, kMaxSplits, min_chunk}, pipeline});
    };
    for (const auto& pipelines : propose_pipelines(ThePath, config, pinned.pipeline, exhaustive)) {
      for (const Pipeline& pipeline : pipelines) {
        const bool likeliest = exhaustive ? &pipeline == &pipelines.front() : proposals.empty();
        offer(pipeline, 1, 1, 1);
        if (two_share_an_sm(ThePath, config, pipeline)) offer(pipeline, 2, 1, 1);
        if (!likeliest) continue;
        offer(pipeline, 1, 1, 4);
        if (is_second_choice(ThePath, config) && !exhaustive) continue;
        offer(pipeline, 1, 4, 1);
        offer(pipeline, 1, 4, 2);
        if (exhaustive) offer(pipeline, 1, 16, 8);
      }
    }
    return proposals;
  }
};

}  // namespace

std::vector<mla_kernel> persistent_kernels() {
  return {Described<Persistent<Path::kHopper>>::as("persistent_gqa_sm90", kCudaGqaHash, MLA_BACKEND_CUDA,
                                                   kFeatures),
          Described<Persistent<Path::kAmpere>>::as("persistent_gqa_sm80", kCudaGqaHash, MLA_BACKEND_CUDA,
                                                   kFeatures)};
}

}  // namespace mla::gqa
