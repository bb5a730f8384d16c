// Which pipelines can run, and which are worth trying.
#include "kernels/common/describe.hpp"
#include "kernels/cuda/mla/launch.hpp"
#include "kernels/cuda/mla/tensor_map.hpp"
#include "spec/names.hpp"

namespace mla::fused::latent {
namespace {

constexpr int64_t kOneBlockRows = 128;

bool has_tma(Path path, const mla_geometry& geometry) {
  return path != Path::kAmpere && box_tokens_for(geometry.page_size) > 0;
}

// The narrowest variant that holds all rows, or the widest there is; then the next narrower one, whose extra
// CTAs can pay on a small batch.
std::vector<int> rows_to_try(Path path, const mla_config& config, bool exhaustive) {
  std::vector<int> rows;
  for (const int count : {16, 32, 64}) {
    const Variant* variant = find_variant(path, config.geometry, count);
    if (variant == nullptr) continue;
    rows.insert(rows.begin(), count);
    if (count >= config.geometry.heads * config.step.q_len && !exhaustive) break;
  }
  if (rows.size() > 2 && !exhaustive) rows.resize(2);
  return rows;
}

std::vector<int> stages_to_try(int most, bool exhaustive) {
  std::vector<int> stages;
  for (const int count : exhaustive ? std::vector{3, 2, 4, 5, 6, 7, 8} : std::vector{3, 2, 5}) {
    const int fitting = std::min(count, most);
    if (std::ranges::find(stages, fitting) == stages.end()) stages.push_back(fitting);
  }
  return stages;
}

std::vector<int> loaders_to_try(Path path, const mla_config& config, int rows) {
  if (!has_tma(path, config.geometry)) return {kCpAsync};
  if (can_pair(config, rows)) return {kTmaInPairs, kTma, kCpAsync};
  return {kTma, kCpAsync};
}

}  // namespace

void check_pipeline(Path path, const mla_config& config, const Pipeline& pipeline) {
  const mla_geometry& geometry = config.geometry;
  check_variant(path, config, pipeline.rows);
  require(pipeline.loader == kCpAsync || has_tma(path, geometry),
          "TMA needs Hopper and a page size that 8 divides");
}

int rows_for_long_sequences(Path path, const mla_config& config) {
  const mla_geometry& geometry = config.geometry;
  const int all_rows = geometry.heads * config.step.q_len;
  // Where the cache needs decoding, three CTAs of 32 rows take less time than two of 64.
  const bool in_thirds = all_rows > 64 && all_rows <= 96 && format_of(geometry.kv_format).key_bits < 16;
  for (const int rows : rows_to_try(path, config, false)) {
    if (in_thirds && rows == 64) continue;
    if (takes_query(*find_variant(path, geometry, rows), geometry)) return rows;
  }
  return 16;
}

std::vector<std::vector<Pipeline>> propose_pipelines(Path path, const mla_config& config,
                                                     const Pipeline& pinned, bool exhaustive) {
  std::vector<std::vector<Pipeline>> groups;
  for (const int rows : unless_pinned(pinned.rows, rows_to_try(path, config, exhaustive))) {
    const Variant* variant = find_variant(path, config.geometry, rows);
    if (variant == nullptr) continue;
    const int most = most_stages(*variant, config.device);
    const bool small_query =
        int64_t{config.step.batch} * config.step.q_len * config.geometry.heads <= kOneBlockRows;
    std::vector<Pipeline> group{pinned};
    vary(group, &Pipeline::rows, {rows});
    vary(group, &Pipeline::quantiser, {kInKernel, small_query ? kOneBlock : kTwoPasses});
    vary(group, &Pipeline::merge, {kSameLaunch, kSecondKernel});
    vary(group, &Pipeline::loader, loaders_to_try(path, config, rows));
    vary(group, &Pipeline::stages, stages_to_try(most, exhaustive));
    // For the narrower rows, only the likeliest is tried.
    if (!exhaustive) keep_near_the_first(group, groups.empty() ? 1 : 0);
    groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace mla::fused::latent
