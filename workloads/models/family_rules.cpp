#include "workloads/models/family_rules.hpp"

#include "spec/spelling.hpp"

namespace mla::family_rules {
namespace {

int32_t layers_in(const Settings& settings, const char* name) {
  return settings.count(name, 1, kMostModelLayers);
}

int32_t period_of(const Settings& settings) { return layers_in(settings, "sliding_window_pattern"); }

// Gemma 3 and 4 then have a window on both sides.
void refuse_encoder(const Settings& settings) {
  const char* const both_ways = "use_bidirectional_attention";
  if (settings.is_on(both_ways) && settings.word(both_ways) != "vision")
    refuse_unmodelled(settings.path(both_ways), "an encoder");
}

}  // namespace

bool by_period(const Settings& settings, LayerPlace place) {
  const std::string letters = settings.word("sliding_window_pattern");
  if (!letters.empty() && letters.find_first_not_of("lg") == std::string::npos)  // "LLLG": local and global
    return letters[place.index % letters.size()] == 'l';
  return (place.index + 1) % period_of(settings) != 0;
}

bool by_period_but_not_last(const Settings& settings, LayerPlace place) {
  return by_period(settings, place) && place.index + 1 < place.count;
}

bool by_period_from_first(const Settings& settings, LayerPlace place) {
  return place.index % period_of(settings) != 0;
}

bool by_period_from_last(const Settings& settings, LayerPlace place) {
  return (place.count - 1 - place.index) % period_of(settings) != 0;
}

bool by_period_after_dense_layers(const Settings& settings, LayerPlace place) {
  const int32_t dense = settings.count_or("first_k_dense_replace", 0, kMostModelLayers, 0);
  if (place.index >= dense) return by_period(settings, {place.index - dense, place.count});
  return (place.index + 1) % settings.count_or("prefix_dense_sliding_window_pattern", 1, INT32_MAX, 1) != 0;
}

bool from_some_layer_on(const Settings& settings, LayerPlace place) {
  return place.index >= settings.count("max_window_layers", 0, INT32_MAX);
}

bool alternating_up_to_some_layer(const Settings& settings, LayerPlace place) {
  return place.index % 2 == 0 && !from_some_layer_on(settings, place);
}

bool where_rope_is_off(const Settings& settings, LayerPlace place) {
  if (settings.is_on("no_rope_layers"))
    return !settings.item("no_rope_layers", place.index).is_on("no_rope_layers");
  return (place.index + 1) % layers_in(settings, "no_rope_layer_interval") == 0;
}

bool where_local(const Settings& settings, LayerPlace place) {
  return settings.item("attention_layers", place.index).word("attention_layers") == "local";
}

bool only_if_listed(const Settings& /*settings*/, LayerPlace /*place*/) { return false; }

void chatglm(Settings& settings) {
  if (!settings.is_on("multi_query_attention")) settings.remove("num_key_value_heads");
  settings.take("max_position_embeddings", settings, "seq_length");
}

void dbrx(Settings& settings) {
  settings.set("num_key_value_heads", 1);
  if (settings.has("attn_config"))
    settings.take("num_key_value_heads", settings.section("attn_config"), "kv_n_heads");
}

void deepseek_ocr2(Settings& settings) { settings.remove("head_dim"); }

// Each layer attends twice to one cache, once for each half of its values.
void diffllama(Settings& settings) {
  if (!settings.has("num_hidden_layers")) return;
  const int32_t layers = layers_in(settings, "num_hidden_layers");
  settings.set("num_hidden_layers", 2 * layers);
  settings.set("num_kv_shared_layers", layers);
}

void gemma3(Settings& settings) {
  refuse_encoder(settings);
  settings.remove("attn_logit_softcapping");  // Its configs have one, which its attention never applies.
}

void gemma4(Settings& settings) {
  refuse_encoder(settings);
  if (!settings.is_on("layer_types")) return;
  std::vector<std::string> types = settings.words("layer_types");
  types.back() = "full_attention";  // whatever the list says
  settings.set("layer_types", types);
}

// `attention_types` is a list of [pattern, repeats].
void gpt_neo(Settings& settings) {
  settings.take("sliding_window", settings, "window_size");
  if (settings.has("attention_layers")) return;
  nlohmann::json layers = nlohmann::json::array();
  for (size_t index = 0; index < settings.length("attention_types"); ++index) {
    const Settings run = settings.item("attention_types", index);
    const std::vector<std::string> pattern = run.item("attention_types", 0).words("attention_types");
    for (int32_t repeats = layers_in(run.item("attention_types", 1), "attention_types"); repeats > 0;
         --repeats) {
      if (layers.size() + pattern.size() > kMostModelLayers)
        reject("attention_types has more than {} layers", kMostModelLayers);
      for (const std::string& type : pattern) layers.push_back(type);
    }
  }
  settings.set("attention_layers", layers);
}

// Two stacks run in cycles, with a cache for each run. A config that Transformers saved counts them all.
void hrm(Settings& settings) {
  if (settings.has("num_layers_per_stack") || !settings.has("num_hidden_layers")) return;
  settings.set("num_hidden_layers", int64_t{layers_in(settings, "num_hidden_layers")} *
                                        layers_in(settings, "h_cycles") *
                                        (layers_in(settings, "l_cycles") + 1));
}

// Each chosen expert brings one query for each KV head.
void jetmoe(Settings& settings) {
  settings.set("num_attention_heads", settings.count("num_key_value_heads", 1, kMaxHeads) *
                                          settings.count("num_experts_per_tok", 1, kMaxHeads));
}

// Each of its layers holds two attentions.
void longcat(Settings& settings) {
  if (settings.has("num_layers")) settings.set("num_hidden_layers", 2 * layers_in(settings, "num_layers"));
}

void mimo(Settings& settings) {
  settings.remove("attention_chunk_size");  // Its configs have one, which nothing uses.
  if (!settings.has("sliding_window")) settings.take("sliding_window", settings, "sliding_window_size");
  if (!settings.has("layer_types") && !settings.is_on("add_swa_attention_sink_bias")) {
    nlohmann::json types;
    for (const std::string& windowed : settings.words("hybrid_layer_pattern"))
      types.push_back(parse_real(windowed) == 0 ? "full_attention" : "sliding_attention");
    settings.set("layer_types", types);
  }
  settings.remove("hybrid_layer_pattern");
}

void mistral4(Settings& settings) {
  if (!settings.has("rope_parameters") && !settings.has("rope_scaling"))
    settings.set("rope_parameters", {{"rope_type", "yarn"}, {"factor", 128}, {"mscale_all_dim", 1}});
}

void modernbert(Settings& settings) {
  if (!settings.has("sliding_window"))
    settings.set("sliding_window", settings.count("local_attention", 2, MLA_MAX_KV_LEN) / 2);
}

// Its `layer_types` go on with the layers that draft tokens.
void step3p5(Settings& settings) {
  if (!settings.has("layer_types") || !settings.has("num_hidden_layers")) return;
  std::vector<std::string> types = settings.words("layer_types");
  types.resize(std::min<size_t>(types.size(), layers_in(settings, "num_hidden_layers")));
  settings.set("layer_types", types);
}

void gemma4_layer(Settings& settings, LayerPlace place) {
  if (place.windowed || settings.has("per_layer_config")) return;
  settings.take("head_dim", settings, "global_head_dim");
  if (settings.is_on("attention_k_eq_v"))
    settings.take("num_key_value_heads", settings, "num_global_key_value_heads");
}

// `scale_divisor` is a field of our own, which no config has.
void gpt2_layer(Settings& settings, LayerPlace place) {
  if (settings.is_on("scale_attn_by_inverse_layer_idx")) settings.set("scale_divisor", place.index + 1);
}

void laguna_layer(Settings& settings, LayerPlace place) {
  const char* const list = "num_attention_heads_per_layer";
  if (settings.has(list)) settings.take("num_attention_heads", settings.item(list, place.index), list);
}

void mimo_layer(Settings& settings, LayerPlace place) {
  if (!place.windowed) return;
  settings.set("num_key_value_heads", 2 * settings.count("num_key_value_heads", 1, kMaxHeads));
  for (const std::string name : {"num_attention_heads", "num_key_value_heads", "head_dim", "v_head_dim"})
    settings.take(name, settings, "swa_" + name);
}

void step3p5_layer(Settings& settings, LayerPlace place) {
  if (!place.windowed) return;
  if (settings.has("attention_other_setting")) {
    const Settings other = settings.section("attention_other_setting");
    for (const char* name : {"num_attention_heads", "num_key_value_heads", "head_dim"})
      settings.take(name, other, name);
  }
  settings.take("num_attention_heads", settings, "num_sliding_attention_heads");
}

}  // namespace mla::family_rules
