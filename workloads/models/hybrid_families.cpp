// The families in which only some layers are softmax attention. Each rule says which, where the config has no
// `layer_types`.
#include "workloads/models/layer_types.hpp"

namespace mla {
namespace {

const char* full_or_linear(bool is_full) { return is_full ? kFullAttention : kLinearAttention; }

void bamba(Settings& settings) {
  const char* const list = "attn_layer_indices";
  default_layer_types(settings, [&](LayerPlace place) {
    return full_or_linear(settings.has(list) && settings.lists(list, place.index));
  });
}

void granite_hybrid(Settings& settings) {
  default_layer_types(settings, [](LayerPlace /*place*/) { return kLinearAttention; });
}

void jamba(Settings& settings) {
  default_layer_types(settings, [&](LayerPlace place) {
    return full_or_linear(place.index % layers_in(settings, "attn_layer_period") ==
                          settings.count("attn_layer_offset", 0, kMostModelLayers));
  });
}

// Its list counts from 1.
void kimi_linear(Settings& settings) {
  without_yarn_gain(settings);
  if (!settings.has("max_position_embeddings"))
    settings.take("max_position_embeddings", settings, "model_max_length");
  const char* const section = "linear_attn_config";
  const char* const list = "full_attn_layers";
  const bool is_listed = settings.has(section) && settings.section(section).has(list);
  default_layer_types(settings, [&](LayerPlace place) {
    return full_or_linear(is_listed ? settings.section(section).lists(list, place.index + 1)
                                    : place.index > 0 && place.index % 4 == 0);
  });
}

void lfm2(Settings& settings) {
  const char* const list = "full_attn_idxs";
  default_layer_types(settings, [&](LayerPlace place) {
    return !settings.has(list) || settings.lists(list, place.index) ? kFullAttention : "conv";
  });
}

// Its list or its pattern counts the layers, whatever num_hidden_layers says.
void nemotron_h(Settings& settings) {
  if (settings.is_on("layer_types")) return settings.remove("num_hidden_layers");
  const char* const name = "hybrid_override_pattern";
  const std::string pattern = settings.letters(name);
  if (pattern.empty() || pattern.size() > kMostModelLayers ||
      pattern.find_first_not_of("*me-") != std::string::npos)
    reject("{} needs one of M, E, - and * for each of 1 to {} layers", settings.path(name), kMostModelLayers);
  settings.set("num_hidden_layers", pattern.size());
  default_layer_types(settings, [&](LayerPlace place) {
    const char letter = pattern[place.index];
    return letter == 'e' || letter == '-' ? "mlp" : full_or_linear(letter == '*');
  });
}

void olmo_hybrid(Settings& settings) {
  default_layer_types(settings, [](LayerPlace place) {
    return full_or_linear((place.index + 1) % std::min(place.count, 4) == 0);
  });
}

void qwen3_next(Settings& settings) {
  default_layer_types(settings, [&](LayerPlace place) {
    return full_or_linear((place.index + 1) % settings.count_or("full_attention_interval", 1, INT32_MAX, 4) ==
                          0);
  });
}

}  // namespace

const std::vector<Family>& hybrid_families() {
  constexpr const char* kKv = "num_key_value_heads";
  constexpr const char* kDim = "head_dim";
  static const std::vector<Family> table{
      {.types = "kimi_linear", .restate = kimi_linear, .latent = true, .traits = kLinearLayers},
      {.types = "olmo_hybrid", .restate = olmo_hybrid, .traits = kLinearLayers},
      {.types = "qwen3_5",
       .defaults = {{kKv, 4}, {kDim, 256}},
       .restate = qwen3_next,
       .traits = kLinearLayers},
      {.types = "qwen3_5_moe qwen3_next",
       .defaults = {{kKv, 2}, {kDim, 256}},
       .restate = qwen3_next,
       .traits = kLinearLayers},
      {.types = "bamba", .defaults = {{kKv, 8}}, .restate = bamba, .traits = kStateSpaceLayers},
      {.types = "granitemoehybrid",
       .defaults = {{"attention_multiplier", 1}},
       .restate = granite_hybrid,
       .traits = kStateSpaceLayers},
      {.types = "jamba",
       .defaults = {{kKv, 8}, {"attn_layer_period", 8}, {"attn_layer_offset", 4}},
       .restate = jamba,
       .traits = kStateSpaceLayers},
      {.types = "nemotron_h",
       .defaults = {{kKv, 8}, {kDim, 128}},
       .restate = nemotron_h,
       .traits = kStateSpaceLayers},
      {.types = "lfm2 lfm2_moe", .defaults = {{kKv, 8}}, .restate = lfm2, .traits = kConvolutionLayers}};
  return table;
}

}  // namespace mla
