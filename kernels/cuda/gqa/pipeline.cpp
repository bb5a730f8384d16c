// Which pipelines can run, and which are worth trying.
#include "kernels/cuda/gqa/pipeline.hpp"

#include <bit>

#include "kernels/common/batch_classes.hpp"
#include "kernels/common/describe.hpp"
#include "spec/names.hpp"

namespace mla::gqa {
namespace {

int round_down_to_power(int64_t value) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(value)));
}

int or_else(int pinned, int likeliest) { return pinned == MLA_PARAM_FREE ? likeliest : pinned; }

class Proposer {
 public:
  Proposer(const Variant& variant, const mla_config& config, const Pipeline& pinned)
      : variant_(variant),
        config_(config),
        pinned_(pinned),
        limit_bytes_(fused::shared_limit_bytes(variant.path, config.device)) {
    const auto all_rows = static_cast<uint32_t>(group_size(config.geometry) * config.step.q_len);
    rows_ = or_else(pinned.rows, std::clamp<int>(static_cast<int>(std::bit_ceil(all_rows)), kWarpRows,
                                                 kWarpRows * variant.most_warps));
    constexpr int64_t kStageBytes = int64_t{36} << 10;
    tile_rows_ =
        std::clamp(round_down_to_power(std::min(kStageBytes, limit_bytes_ / 3) / variant.tile_row_bytes),
                   kSliceTokens, kMostTileRows);
  }

  int most_heads() const {
    int heads = 1;
    while (config_.geometry.kv_heads % (2 * heads) == 0 &&
           2 * heads * rows_ <= kWarpRows * variant_.most_warps && 2 * heads * kSliceTokens <= tile_rows_)
      heads *= 2;
    return heads;
  }

  // Several heads in a CTA read longer runs of memory, but on a small batch they mean more splits to merge.
  std::vector<int> heads_to_try() const {
    std::vector<int> counts;
    for (int heads = 1; heads <= most_heads(); heads *= 2) counts.push_back(heads);
    if (int64_t{2} * config_.step.batch * config_.geometry.kv_heads > config_.device.units)
      std::ranges::reverse(counts);
    return unless_pinned(pinned_.heads, counts);
  }

  Pipeline likeliest(int heads, int warps = 4) const {
    return fitted({heads, rows_, or_else(pinned_.warps, heads * rows_ > 4 * kWarpRows ? 8 : warps),
                   or_else(pinned_.tokens, std::max(tile_rows_ / heads, kSliceTokens)),
                   or_else(pinned_.stages, 4), or_else(pinned_.prefetch, 0),
                   or_else(pinned_.merge, pinned_.chunks > 1 ? fused::kSecondKernel : fused::kSameLaunch),
                   or_else(pinned_.loader, fused::kCpAsync), or_else(pinned_.chunks, 1)},
                  limit_bytes_);
  }

  // With fewer stages, and then smaller ones, where it needs more shared memory than that.
  Pipeline fitted(Pipeline pipeline, int64_t limit_bytes) const {
    while (pinned_.stages == MLA_PARAM_FREE && pipeline.stages > 2 &&
           shared_bytes(variant_, pipeline) > limit_bytes)
      --pipeline.stages;
    if (pinned_.tokens == MLA_PARAM_FREE && pipeline.tokens > kSliceTokens &&
        shared_bytes(variant_, pipeline) > limit_bytes)
      pipeline.tokens /= 2;
    return pipeline;
  }

  bool has_work_for_eight(const Pipeline& pipeline) const {
    return variant_.most_warps == 8 &&
           pipeline.heads * pipeline.tokens / kSliceTokens * (rows_ / kWarpRows) >= 8;
  }

  // Several heads in a CTA mean fewer and longer segments, which pays once the batch has many heads. It is
  // enough that a token has 1 KiB.
  int usual_heads() const {
    constexpr int kTokenBytes = 1024;
    const int least_batch = kLeastBatches.at(batch_class(config_.step.batch));
    const int small_batch = least_batch == 1 ? 1 : least_batch + 1;  // Few batches are a class's very least.
    const int all_heads = small_batch * config_.geometry.kv_heads;
    int heads = 1;
    while (heads < most_heads() && heads * variant_.tile_row_bytes < kTokenBytes &&
           6 * all_heads > heads * config_.device.units)
      heads *= 2;
    return or_else(pinned_.heads, heads);
  }

  // Four warps take as long for eight rows as memory does for two bytes a column. Eight join more results.
  int usual_warps(int heads) const {
    const bool computing_limits = 2 * (rows_ / kWarpRows) * variant_.mean_dim() > variant_.tile_row_bytes;
    return computing_limits && has_work_for_eight(likeliest(heads)) ? 8 : 4;
  }

  std::vector<Occupant> for_any_length() const {
    const int heads = usual_heads();
    const int warps = usual_warps(heads);
    std::vector<Occupant> offers{{likeliest(heads, warps), 1}};
    if (warps == 8 || has_work_for_eight(likeliest(heads)))
      offers.push_back({likeliest(heads, warps == 8 ? 4 : 8), 1});
    // Each of two CTAs reads while the other ends a segment.
    const Pipeline half = fitted(likeliest(heads * rows_ > 4 * kWarpRows ? ceil_div(heads, 2) : heads),
                                 limit_bytes_ / 2 - 1024);
    if (two_share_an_sm(variant_.path, config_, half)) offers.push_back({half, 2});
    for (const int others : {heads / 2, heads * 2}) {
      if (others >= 1 && others <= most_heads())
        offers.push_back({likeliest(others, usual_warps(others)), 1});
    }
    std::erase_if(
        offers, [&](const Occupant& offer) { return shared_bytes(variant_, offer.pipeline) > limit_bytes_; });
    if (is_second_choice(variant_.path, config_) && !offers.empty()) return {offers.front()};
    return offers;
  }

  // The parameters hardly interact, so each is varied alone.
  std::vector<Pipeline> near_likeliest(int heads) const {
    const Pipeline usual = likeliest(heads);
    std::vector<Pipeline> group;
    const auto offer = [&](int32_t Pipeline::*field, int value) {
      Pipeline pipeline = usual;
      pipeline.*field = or_else(pinned_.*field, value);
      group.push_back(fitted(pipeline, limit_bytes_));
    };
    for (const int stages : {4, 2, 3, kMostStages}) offer(&Pipeline::stages, stages);
    if (has_work_for_eight(usual)) offer(&Pipeline::warps, 8);
    if (usual.tokens > kSliceTokens) offer(&Pipeline::tokens, usual.tokens / 2);
    offer(&Pipeline::merge, fused::kSecondKernel);
    offer(&Pipeline::prefetch, 2);
    return group;
  }

  std::vector<Pipeline> all(int heads) const {
    std::vector<Pipeline> group{pinned_};
    vary(group, &Pipeline::heads, {heads});
    vary(group, &Pipeline::rows, {rows_});
    vary(group, &Pipeline::chunks, {1});
    vary(group, &Pipeline::warps, {4, 8});
    vary(group, &Pipeline::tokens, {128, 64, 32, 16});
    vary(group, &Pipeline::stages, {2, 3, 4, kMostStages});
    vary(group, &Pipeline::loader, {fused::kCpAsync});
    vary(group, &Pipeline::prefetch, {0, 2});
    vary(group, &Pipeline::merge, {fused::kSameLaunch, fused::kSecondKernel});
    return group;
  }

 private:
  const Variant& variant_;
  const mla_config& config_;
  Pipeline pinned_;
  int64_t limit_bytes_;
  int rows_;
  int tile_rows_;
};

}  // namespace

void check_pipeline(Path path, const mla_config& config, const Pipeline& pipeline) {
  const mla_geometry& geometry = config.geometry;
  const Variant* variant = find_variant(path, geometry);
  require(variant != nullptr || find_variant(Path::kAmpere, geometry) == nullptr,
          "leaves this layer to the sm80 kernels");
  require(variant != nullptr, "has no variant for dims {}/{}; it takes up to {}", geometry.qk_dim,
          geometry.v_dim, geometry.index_block > 0 ? 128 : 512);
  require(geometry.kv_format != MLA_KV_BF16 || geometry.q_dtype != MLA_DTYPE_FP16,
          "computes this format in bf16, which would round an fp16 Q");
  for (const int count : {pipeline.heads, pipeline.rows, pipeline.warps, pipeline.tokens})
    require(std::has_single_bit(static_cast<uint32_t>(count)),
            "heads, rows, warps and tokens are powers of two");
  require(geometry.kv_heads % pipeline.heads == 0, "heads must divide the {} KV heads", geometry.kv_heads);
  require(pipeline.warps <= variant->most_warps, "has registers for {} warps at this dim",
          variant->most_warps);
  require(pipeline.heads * pipeline.rows <= pipeline.warps * kWarpRows,
          "needs a warp for every {} of heads x rows", kWarpRows);
  require(pipeline.heads * pipeline.tokens <= kMostTileRows, "heads x tokens is at most {}", kMostTileRows);
  require(pipeline.loader == fused::kCpAsync,
          "loads only by cp.async (loader=0), since it swizzles its rows");
  const int64_t limit_bytes = fused::shared_limit_bytes(path, config.device);
  require(shared_bytes(*variant, pipeline) <= limit_bytes, "needs more than {} KiB of shared memory",
          limit_bytes >> 10);
  require(
      pipeline.chunks <= 1 || pipeline.merge == fused::kSecondKernel,
      "merges queued chunks in a second kernel, since a CTA cannot wait for one that is still in the queue");
}

bool two_share_an_sm(Path path, const mla_config& config, const Pipeline& pipeline) {
  constexpr int kReservedBytes = 1024;  // by the driver, for each CTA
  const Variant& variant = *find_variant(path, config.geometry);
  return 2 * (kLoadThreads + 32 * pipeline.warps) <= variant.thread_bound &&
         2 * shared_bytes(variant, pipeline) + kReservedBytes <= config.device.shared_bytes;
}

std::vector<Occupant> propose_for_any_length(Path path, const mla_config& config, const Pipeline& pinned) {
  const Variant* variant = find_variant(path, config.geometry);
  return variant == nullptr ? std::vector<Occupant>{} : Proposer(*variant, config, pinned).for_any_length();
}

std::vector<std::vector<Pipeline>> propose_pipelines(Path path, const mla_config& config,
                                                     const Pipeline& pinned, bool exhaustive) {
  const Variant* variant = find_variant(path, config.geometry);
  if (variant == nullptr) return {};
  const Proposer proposer(*variant, config, pinned);
  std::vector<std::vector<Pipeline>> groups;
  for (const int heads : proposer.heads_to_try()) {
    std::vector<Pipeline> group = proposer.near_likeliest(heads);
    if (exhaustive) {
      std::ranges::copy(proposer.all(heads), std::back_inserter(group));
    } else if (!groups.empty() || is_second_choice(path, config)) {
      group.resize(is_second_choice(path, config) ? 1 : 2);
    }
    groups.push_back(std::move(group));
    if (is_second_choice(path, config) && !exhaustive) break;
  }
  return groups;
}

}  // namespace mla::gqa
