// The GQA kernel's parameters, apart from its schedule's.
#pragma once

#include <array>

#include "kernels/common/describe.hpp"
#include "kernels/cuda/common/partial_store.hpp"
#include "kernels/cuda/gqa/arguments.hpp"
#include "kernels/cuda/gqa/variant.hpp"

namespace mla::gqa {

struct Pipeline {
  int32_t heads;
  int32_t rows;
  int32_t warps;
  int32_t tokens;
  int32_t stages;
  int32_t prefetch;
  int32_t merge;
  int32_t loader;
  int32_t chunks;  // a parameter of `persistent` only, and so the last
};

inline constexpr int kMostStages = 6;

inline constexpr std::array kLayoutParams{
    mla_param{"heads", "KV heads of a CTA: 1, 2, 4 or 8", 1, kMostComputeWarps},
    mla_param{"rows", "query rows (group x new tokens) of a KV head in a CTA: 8 to 64", kWarpRows,
              kWarpRows* kMostComputeWarps},
    mla_param{"warps", "computing warps: 4 or 8", 4, kMostComputeWarps},
    mla_param{"tokens", "tokens of a stage: 16, 32, 64 or 128", kSliceTokens, kMostTileRows},
    mla_param{"stages", "tiles in flight", 2, kMostStages}};

// A schedule's own parameters, then the pipeline's, then any last ones.
template <size_t Own, typename... Last>
constexpr auto params_around_pipeline(const std::array<mla_param, Own>& own, Last... last) {
  return joined(
      own, kLayoutParams,
      std::array{mla_param{"prefetch", "how many tiles further L2 is filled; 0 is off", 0, 16},
                 fused::kMergeParam, mla_param{"loader", "0: cp.async; 1: TMA", fused::kCpAsync, fused::kTma},
                 last...});
}

// The CTAs among which one KV head's query rows are divided.
inline int head_tiles(const mla_config& config, const Pipeline& pipeline) {
  return ceil_div(group_size(config.geometry) * config.step.q_len, pipeline.rows);
}

inline int row_tiles(const mla_config& config, const Pipeline& pipeline) {
  return ceil_div(config.geometry.kv_heads, pipeline.heads) * head_tiles(config, pipeline);
}

inline int shared_bytes(const Variant& variant, const Pipeline& pipeline) {
  return variant.fixed_bytes + pipeline.warps * variant.warp_bytes +
         pipeline.stages * pipeline.heads * pipeline.tokens * variant.tile_row_bytes;
}

void check_pipeline(Path path, const mla_config& config, const Pipeline& pipeline);
bool two_share_an_sm(Path path, const mla_config& config, const Pipeline& pipeline);

struct Occupant {
  Pipeline pipeline;
  int ctas_per_sm;
};

// The few that do well whatever the lengths, the best first. Empty if there is no variant.
std::vector<Occupant> propose_for_any_length(Path path, const mla_config& config, const Pipeline& pinned);

// Pipelines worth trying, grouped by KV heads, with the likeliest of all and of each group first. Empty if
// there is no variant.
std::vector<std::vector<Pipeline>> propose_pipelines(Path path, const mla_config& config,
                                                     const Pipeline& pinned, bool exhaustive);

}  // namespace mla::gqa
