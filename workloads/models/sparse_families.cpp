// The families whose layers read lists of tokens or blocks, and the indexers that choose those.
#include <cmath>

#include "spec/fields.hpp"
#include "workloads/models/layer_types.hpp"

namespace mla {
namespace {

constexpr const char* kCompressedAndIndexed = "compressed_sparse_attention";
constexpr const char* kHeavilyCompressed = "heavily_compressed_attention";

int32_t topk_of(const Settings& settings) { return settings.count("index_topk", 1, MLA_MAX_KV_LEN); }

int32_t ratio_at(const Settings& settings, LayerPlace place) {
  return settings.item("compress_ratios", place.index).count("compress_ratios", 0, MLA_MAX_KV_LEN);
}

// One head of `head_dim` columns is both K and V, as a latent without further columns is.
void head_as_latent(Settings& settings) {
  if (settings.count_or("num_key_value_heads", 1, kMaxHeads, 1) != 1)
    reject("{} must be 1 in this family", settings.path("num_key_value_heads"));
  const int32_t dim = settings.count("head_dim", 1, kMaxDim);
  settings.set("kv_lora_rank", dim);
  settings.set("qk_nope_head_dim", dim);
  settings.set("qk_rope_head_dim", 0);
  without_yarn_gain(settings);
}

void deepseek_v4(Settings& settings) {
  head_as_latent(settings);
  drop_draft_layers(settings);
  default_layer_types(settings, [&](LayerPlace place) {
    if (!settings.has("compress_ratios"))
      return place.index > 1 && place.index % 2 == 1 ? kCompressedAndIndexed : kHeavilyCompressed;
    const int32_t ratio = ratio_at(settings, place);
    if (ratio == 0) return kSlidingAttention;
    if (ratio != 4 && ratio != 128)
      reject("{} has {}; DeepSeek V4 has only 0, 4 and 128", settings.path("compress_ratios"), ratio);
    return ratio == 4 ? kCompressedAndIndexed : kHeavilyCompressed;
  });
}

void deepseek_v4_layer(const Settings& settings, LayerPlace place, LayerKind& layer) {
  layer.geometry.sinks = 1;
  const std::string type = listed_type(settings, place);
  if (type == kSlidingAttention) return;
  const bool indexed = type == kCompressedAndIndexed;
  if (!indexed && type != kHeavilyCompressed)
    refuse_unmodelled(settings.path("layer_types"), fmt::format("'{}' layers", type));
  const int32_t rate = settings.has("compress_rates")
                           ? settings.section("compress_rates").count(type, 1, MLA_MAX_KV_LEN)
                       : indexed ? 4
                                 : 128;
  layer.geometry.compress =
      settings.count_or(indexed ? "compress_rate_csa" : "compress_rate_hca", 1, MLA_MAX_KV_LEN, rate);
  if (!indexed) return;
  layer.geometry.topk = topk_of(settings);
  layer.indexers = 1;
}

void deepseek_v41(Settings& settings) {
  head_as_latent(settings);
  settings.remove("layer_types");
  default_layer_types(settings, [](LayerPlace /*place*/) { return kSlidingAttention; });
}

// A layer that is no source reads the second cache, or the lists, of the last source before it.
void deepseek_v41_layer(const Settings& settings, LayerPlace place, LayerKind& layer) {
  layer.geometry.sinks = 1;
  layer.geometry.compress = ratio_at(settings, place);
  if (layer.geometry.compress == 0) return;
  layer.geometry.topk = topk_of(settings);
  layer.shared_second_caches = settings.lists("kv_source_layer_ids", place.index) ? 0 : 1;
  layer.indexers = settings.lists("index_source_layer_ids", place.index) ? 1 : 0;
}

void deepseek_v32_layer(const Settings& settings, LayerPlace /*place*/, LayerKind& layer) {
  layer.geometry.topk = topk_of(settings);
  layer.indexers = 1;
}

// A layer without an indexer takes the lists of the one before.
bool has_indexer(const Settings& settings, LayerPlace place) {
  if (settings.has("indexer_types"))
    return settings.item("indexer_types", place.index).word("indexer_types") != "shared";
  const char* const pattern = "index_topk_pattern";
  if (settings.is_list(pattern)) return settings.item(pattern, place.index).word(pattern) != "shared";
  if (settings.has(pattern)) {
    const std::string letters = settings.letters(pattern);
    if (std::cmp_greater_equal(place.index, letters.size()))
      reject("{} has only {} letters, which is too few", settings.path(pattern), letters.size());
    return letters[place.index] != 's';
  }
  const int32_t period = std::max(settings.count_or("index_topk_freq", 0, INT32_MAX, 1), 1);
  return std::max(place.index + 1 - settings.count_or("index_skip_topk_offset", 0, INT32_MAX, 2), 0) %
             period ==
         0;
}

void glm_dsa_layer(const Settings& settings, LayerPlace place, LayerKind& layer) {
  layer.geometry.topk = topk_of(settings);
  layer.indexers = has_indexer(settings, place) ? 1 : 0;
}

void glm5_next(Settings& settings) {
  without_yarn_gain(settings);
  default_layer_types(
      settings, [](LayerPlace place) { return place.index % 4 == 3 ? kFullAttention : kLinearAttention; });
}

// vLLM lets it have dense layers, and no sinks.
void hy_v4_layer(const Settings& settings, LayerPlace place, LayerKind& layer) {
  if (!settings.is_on("layer_types") || listed_type(settings, place) != kFullAttention)
    glm_dsa_layer(settings, place, layer);
  layer.geometry.sinks = settings.is_off("learnable_sink") ? 0 : 1;
}

void mistral_large4_layer(const Settings& settings, LayerPlace place, LayerKind& layer) {
  glm_dsa_layer(settings, place, layer);
  const char* const sources = "kv_source_layers";
  if (settings.has(sources) &&
      settings.item(sources, place.index).count(sources, 0, place.index) != place.index)
    layer.cached_layers = 0;
}

constexpr const char* kBlockSparse = "minimax_m3_sparse";

// A checkpoint has a section for what Transformers writes as fields.
void minimax_m3(Settings& settings) {
  const char* const name = "sparse_attention_config";
  if (!settings.is_section(name)) return;
  const Settings sparse = settings.section(name);
  settings.remove(name);
  settings.take("index_n_heads", sparse, "sparse_num_index_heads");
  settings.take("index_block_size", sparse, "sparse_block_size");
  settings.take("index_topk_blocks", sparse, "sparse_topk_blocks");
  const char* const list = "sparse_attention_freq";
  default_layer_types(settings, [&](LayerPlace place) {
    return sparse.has(list) && sparse.item(list, place.index).is_on(list) ? kBlockSparse : kFullAttention;
  });
}

void minimax_m3_layer(const Settings& settings, LayerPlace place, LayerKind& layer) {
  if (!settings.is_on("layer_types") || listed_type(settings, place) != kBlockSparse) return;
  mla_geometry& geometry = layer.geometry;
  geometry.index_block = settings.count("index_block_size", 1, 1 << 16);
  geometry.topk =
      geometry.index_block * settings.count("index_topk_blocks", 1, MLA_MAX_KV_LEN / geometry.index_block);
  field_named("index_lists").set(geometry, settings.count("index_n_heads", 1, kMaxHeads));
  layer.indexers = 1;
}

}  // namespace

std::optional<LayerKind> indexer_of(const Settings& settings, LayerPlace place, const LayerKind& layer) {
  const int32_t dim = packing_of(MLA_KV_FP8_INDEXER).dim;
  // From that layer on, DeepSeek V4.1 chooses in two stages.
  const bool has_stages =
      place.index >= settings.count_or("candidate_source_layer_id", 0, INT32_MAX, INT32_MAX);
  if (layer.geometry.op != MLA_OP_MLA || has_stages || !settings.has("index_n_heads") ||
      settings.count_or("index_head_dim", 1, kMaxDim, dim) != dim)
    return std::nullopt;
  const int32_t pool = settings.count_or("index_kpool", 1, layer.geometry.topk, 1);
  const int32_t tokens_per_key = std::max(pool, layer.geometry.compress);
  const mla_geometry geometry{.op = MLA_OP_INDEXER,
                              .heads = settings.count("index_n_heads", 1, kMaxHeads),
                              .kv_heads = 1,
                              .qk_dim = dim,
                              .v_dim = dim,
                              .q_dtype = MLA_DTYPE_FP8,
                              .kv_format = MLA_KV_FP8_INDEXER,
                              .page_size = layer.geometry.page_size,
                              .topk = layer.geometry.topk / pool,
                              .compress = tokens_per_key > 1 ? tokens_per_key : 0};
  check_geometry_is_valid(geometry);
  return LayerKind{
      .geometry = geometry, .sm_scale = 1 / std::sqrt(dim), .cached_layers = 1 - layer.shared_second_caches};
}

const std::vector<Family>& sparse_families() {
  constexpr const char* kTopk = "index_topk";
  constexpr const char* kHeads = "index_n_heads";
  constexpr Traits kTwoCaches = kIndexedLayers | kCompressedLayers | kSinkLogits;
  static const std::vector<Family> table{
      {.types = "deepseek_v32",
       .defaults = {{kTopk, 2048}, {kHeads, 64}},
       .latent = true,
       .traits = kIndexedLayers,
       .finish_layer = deepseek_v32_layer},
      {.types = "glm_moe_dsa",
       .defaults = {{kTopk, 2048}, {kHeads, 32}},
       .latent = true,
       .traits = kIndexedLayers,
       .finish_layer = glm_dsa_layer},
      {.types = "glm5_next",
       .defaults = {{kTopk, 2048}, {kHeads, 32}, {"index_kpool", 16}},
       .restate = glm5_next,
       .latent = true,
       .traits = kIndexedLayers | kLinearLayers,
       .finish_layer = glm_dsa_layer},
      {.types = "hy_v4",
       .defaults = {{kTopk, 2048}, {kHeads, 16}, {"index_topk_freq", 4}},
       .latent = true,
       .traits = kIndexedLayers | kSinkLogits,
       .finish_layer = hy_v4_layer},
      {.types = "hy_v4_vl",
       .defaults = {{kTopk, 2048}, {kHeads, 32}, {"index_topk_freq", 4}},
       .latent = true,
       .traits = kIndexedLayers | kSinkLogits,
       .finish_layer = hy_v4_layer},
      {.types = "mistral_large4",
       .defaults = {{kTopk, 2048}, {kHeads, 32}},
       .latent = true,
       .traits = kIndexedLayers,
       .finish_layer = mistral_large4_layer},
      {.types = "deepseek_v4",
       .defaults = {{kTopk, 512}, {kHeads, 64}, {"head_dim", 512}, {"sliding_window", 128}},
       .restate = deepseek_v4,
       .latent = true,
       .traits = kTwoCaches,
       .finish_layer = deepseek_v4_layer},
      {.types = "deepseek_v41",
       .restate = deepseek_v41,
       .latent = true,
       .traits = kTwoCaches,
       .finish_layer = deepseek_v41_layer},
      {.types = "minimax_m3 minimax_m3_vl",
       .defaults = {{"num_key_value_heads", 4},
                    {"head_dim", 128},
                    {kHeads, 4},
                    {"index_block_size", 128},
                    {"index_topk_blocks", 16}},
       .restate = minimax_m3,
       .traits = kIndexedLayers,
       .finish_layer = minimax_m3_layer}};
  return table;
}

}  // namespace mla
