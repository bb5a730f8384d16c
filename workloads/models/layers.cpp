#include <algorithm>
#include <cmath>

#include "workloads/models/layer_types.hpp"

namespace mla {
namespace {

double yarn_gain(const Settings& settings) {
  for (const char* name : {"rope_scaling", "rope_parameters"}) {
    if (!settings.is_on(name)) continue;
    const Settings rope = settings.section(name);
    if (!rope.is_on("mscale_all_dim")) continue;
    static const std::set<std::string> with_gain{"yarn",    "deepseek_yarn", "linear",
                                                 "dynamic", "longrope",      "llama3"};
    const std::string type = rope.word("rope_type");
    if (type == "default") continue;
    if (!with_gain.contains(type))
      reject("{} has the unknown type '{}'; mscale_all_dim belongs to yarn", settings.path(name), type);
    return 1 + 0.1 * rope.real("mscale_all_dim", 0) * std::log(std::max(rope.real("factor", 0), 1.0));
  }
  return 1;
}

LayerKind latent_layer(const Settings& settings) {
  LayerKind layer;
  const int32_t rope_dim = settings.count("qk_rope_head_dim", 0, kMaxDim);
  layer.geometry.v_dim = settings.count("kv_lora_rank", 1, kMaxDim);
  layer.geometry.qk_dim = layer.geometry.v_dim + rope_dim;
  layer.sm_scale =
      std::pow(yarn_gain(settings), 2) / std::sqrt(settings.count("qk_nope_head_dim", 1, kMaxDim) + rope_dim);
  return layer;
}

int32_t head_dim_of(const Settings& settings, int32_t heads) {
  if (settings.has("head_dim")) return settings.count("head_dim", 1, kMaxDim);
  if (!settings.has("hidden_size")) reject("head_dim and hidden_size are both missing; add one");
  const int32_t hidden = settings.count("hidden_size", 1, INT32_MAX);
  if (hidden % heads != 0) reject("the {} heads do not divide hidden_size {}; add head_dim", heads, hidden);
  return hidden / heads;
}

double grouped_scale(const Settings& settings, int32_t head_dim) {
  constexpr double kLeast = 1e-9;
  if (settings.has("attention_multiplier")) return settings.real("attention_multiplier", kLeast);
  if (settings.is_off("scale_attn_weights")) return 1;
  return 1 / std::sqrt(settings.has("query_pre_attn_scalar") ? settings.real("query_pre_attn_scalar", kLeast)
                                                             : head_dim);
}

LayerKind grouped_layer(const Settings& settings, int32_t heads) {
  if (settings.is_on("kv_lora_rank") && !settings.is_off("use_mla")) {
    reject(
        "{} means MLA, which this family does not have; --model-family deepseek_v3, or `model_family` in a "
        "shape file, reads it as MLA",
        settings.path("kv_lora_rank"));
  }
  LayerKind layer;
  mla_geometry& geometry = layer.geometry;
  geometry.op = MLA_OP_GQA;
  const bool multi_query = settings.is_on("multi_query") && !settings.is_on("new_decoder_architecture");
  geometry.kv_heads = multi_query ? 1 : settings.count_or("num_key_value_heads", 1, heads, heads);
  if (heads % geometry.kv_heads != 0)
    reject("num_key_value_heads is {}; use a divisor of the {} heads", geometry.kv_heads, heads);
  geometry.qk_dim = head_dim_of(settings, heads);
  // Beside an unused kv_lora_rank, v_head_dim is unused too.
  geometry.v_dim = settings.has("kv_lora_rank")
                       ? geometry.qk_dim
                       : settings.count_or("v_head_dim", 1, kMaxDim, geometry.qk_dim);
  layer.sm_scale =
      grouped_scale(settings, geometry.qk_dim) / settings.count_or("scale_divisor", 1, INT32_MAX, 1);
  return layer;
}

LayerKind read_layer(const Settings& settings, const Family& family, LayerPlace place) {
  const int32_t heads = settings.count("num_attention_heads", 1, kMaxHeads);
  LayerKind layer = family.latent ? latent_layer(settings) : grouped_layer(settings, heads);
  layer.geometry.heads = heads;
  if (place.windowed) layer.geometry.window = settings.count("sliding_window", 1, MLA_MAX_KV_LEN);
  if (settings.is_on("attn_logit_softcapping"))
    layer.geometry.soft_cap = static_cast<float>(settings.real("attn_logit_softcapping", 0));
  if (family.finish_layer != nullptr) family.finish_layer(settings, place, layer);
  check_geometry_is_valid(layer.geometry);
  return layer;
}

// 0 if the config does not say.
int32_t count_of_layers(const Settings& settings) {
  const int32_t layers = settings.count_or("num_hidden_layers", 1, kMostModelLayers, 0);
  if (!settings.is_on("layer_types")) return layers;
  const size_t listed = settings.length("layer_types");
  if (listed > kMostModelLayers) reject("layer_types has more than {} layers", kMostModelLayers);
  if (layers > 0 && std::cmp_not_equal(listed, layers))
    reject("layer_types lists {} layers and num_hidden_layers is {}; make them agree", listed, layers);
  return static_cast<int32_t>(listed);
}

std::map<size_t, Settings> overrides_by_layer(const Settings& settings) {
  std::map<size_t, Settings> overrides;
  if (!settings.is_on("per_layer_config")) return overrides;
  const Settings all = settings.section("per_layer_config");
  for (const std::string& name : all.names()) {
    if (name.empty() || name.size() > 4 || name.find_first_not_of("0123456789") != std::string::npos)
      reject("the keys of per_layer_config must be the numbers of layers");
    overrides.emplace(std::stoul(name), all.section(name));
  }
  return overrides;
}

void count_layer(Stack& stack, const LayerKind& layer) {
  const auto same = std::ranges::find_if(stack.kinds, [&](const LayerKind& kind) {
    return kind.geometry == layer.geometry && kind.sm_scale == layer.sm_scale;
  });
  if (same == stack.kinds.end()) {
    stack.kinds.push_back(layer);
  } else if (stack.counted) {
    ++same->layers;
    same->cached_layers += layer.cached_layers;
    same->shared_second_caches += layer.shared_second_caches;
    same->indexers += layer.indexers;
  }
}

}  // namespace

void without_yarn_gain(Settings& settings) {
  for (const char* name : {"rope_scaling", "rope_parameters"}) settings.remove(name);
}

Stack read_layers(Settings settings, const Family& family) {
  for (const auto& [name, value] : family.defaults) settings.set_default(name, value);
  if (family.restate != nullptr) family.restate(settings);
  refuse_unmodelled_fields(settings, family.traits);
  const std::map<size_t, Settings> overrides = overrides_by_layer(settings);
  const int32_t layers = count_of_layers(settings);
  Stack stack{.counted = layers > 0,
              .max_context = settings.count_or("max_position_embeddings", 1, INT32_MAX, 0)};
  const int32_t sharing = stack.counted ? settings.count_or("num_kv_shared_layers", 0, layers - 1, 0) : 0;

  // Without a count, enough layers are read to show every kind.
  const int32_t count = stack.counted ? layers : kMostModelLayers;
  for (int32_t index = 0; index < count; ++index) {
    const LayerType type = type_of_layer(settings, family, {index, count});
    if (!type.skipped_as.empty()) {
      ++stack.skipped[std::string(type.skipped_as)];
      continue;
    }
    const LayerPlace place{index, count, type.windowed};
    Settings own = settings;
    if (family.restate_layer != nullptr) family.restate_layer(own, place);
    if (const auto other = overrides.find(index); other != overrides.end()) {
      for (const std::string& name : other->second.names()) own.take(name, other->second, name);
    }
    LayerKind layer = read_layer(own, family, place);
    if (index + sharing >= count) layer.cached_layers = 0;
    count_layer(stack, layer);
    if (layer.indexers == 0) continue;
    if (const auto indexer = indexer_of(own, place, layer)) {
      count_layer(stack, *indexer);
    } else if (stack.counted || stack.other_indexers == 0) {
      ++stack.other_indexers;
    }
  }
  std::ranges::stable_partition(stack.kinds, std::not_fn(is_indexer), &LayerKind::geometry);
  if (stack.kinds.empty())
    reject("none of its {} layers is softmax attention, so there is nothing to tune", count);
  return stack;
}

}  // namespace mla
