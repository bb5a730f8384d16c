// The families that are read. tests/python/test_model_families.py holds each row to the model's code in
// Transformers, and tests/cli/test_models.py has those whose code ships with the checkpoint. A multimodal
// model stands under its own type. Hybrids and sparse models have files of their own.
#include <algorithm>

#include "spec/spelling.hpp"
#include "workloads/models/layer_types.hpp"

namespace mla {
namespace {

// The rules that the table below refers to. `Family` says when each kind is called.

int32_t period_of(const Settings& settings) { return layers_in(settings, "sliding_window_pattern"); }

// Gemma 3 and 4 then have a window on both sides.
void refuse_encoder(const Settings& settings) {
  const char* const both_ways = "use_bidirectional_attention";
  if (settings.is_on(both_ways) && settings.word(both_ways) != "vision")
    refuse_unmodelled(settings.path(both_ways), "an encoder");
}

// Which layers have a window. A period is `sliding_window_pattern`, and has one full layer: by default its
// last.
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

void llama4(Settings& settings) {
  default_layer_types(settings, [&](LayerPlace place) {
    return settings.is_on("attention_chunk_size") && !where_rope_is_off(settings, place) ? "chunked_attention"
                                                                                         : kFullAttention;
  });
}

void mimo(Settings& settings) {
  settings.remove("attention_chunk_size");  // Its configs have one, which nothing uses.
  if (!settings.has("sliding_window")) settings.take("sliding_window", settings, "sliding_window_size");
  settings.set_default("sliding_window", 129);
  const char* const pattern = "hybrid_layer_pattern";
  if (settings.has(pattern)) settings.set_default("num_hidden_layers", settings.length(pattern));
  default_layer_types(settings, [&](LayerPlace place) {
    const bool windowed = settings.has(pattern) ? settings.item(pattern, place.index).is_on(pattern)
                                                : place.index > 0 && (place.index + 1) % 6 != 0;
    return windowed ? kSlidingAttention : kFullAttention;
  });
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

void add_chunk(const Settings& settings, LayerPlace place, LayerKind& layer) {
  if (listed_type(settings, place) == "chunked_attention")
    layer.geometry.chunk = settings.count("attention_chunk_size", 1, MLA_MAX_KV_LEN);
}

void add_sinks(const Settings& /*settings*/, LayerPlace /*place*/, LayerKind& layer) {
  layer.geometry.sinks = 1;
}

void add_mimo_sinks(const Settings& settings, LayerPlace place, LayerKind& layer) {
  layer.geometry.sinks =
      settings.is_on(place.windowed ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias") ? 1 : 0;
}

const std::vector<Family>& families() {
  constexpr const char* kKv = "num_key_value_heads";
  constexpr const char* kDim = "head_dim";
  constexpr const char* kWindow = "sliding_window";
  constexpr const char* kPeriod = "sliding_window_pattern";
  constexpr const char* kSwitch = "use_sliding_window";
  constexpr const char* kFirst = "max_window_layers";
  constexpr const char* kScale = "attention_multiplier";
  constexpr const char* kScalar = "query_pre_attn_scalar";
  constexpr const char* kCap = "attn_logit_softcapping";
  static const std::vector<Family> table{
      // MLA
      {.types = "axk1 deepseek_v2 deepseek_v3 glm4_moe_lite kimi_k2 minicpm3 sarvam_mla youtu",
       .latent = true},
      {.types = "longcat_flash", .restate = longcat, .latent = true},
      {.types = "mistral4", .restate = mistral4, .latent = true},

      // GQA with layers that are all alike
      {"apertus apertus1p5 arcee aria bailing_moe biogpt codegen cohere ctrl flex_olmo git gpt_neox "
       "gpt_neox_japanese gptj hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl hyperclovax internlm2 jais2 "
       "kosmos_2 kosmos_2_5 llama minicpm nanochat nemotron olmo olmo2 olmoe openai-gpt opt persimmon phi "
       "phi3 xglm"},
      {"glm4v starcoder2", {{kKv, 2}}},
      {"ernie4_5_moe ernie4_5_vl_moe qwen3_omni_moe", {{kKv, 4}}},
      {"bitnet", {{kKv, 5}}},
      {"emu3 exaone glm4_moe glm4v_moe glm_ocr mixtral phi4_multimodal phimoe", {{kKv, 8}}},
      {"qwen3_vl_moe", {{kKv, 16}}},
      {"chameleon stablelm", {{kKv, 32}}},
      {"ernie4_5 glm glm4 internlm3 minicpm5_moe paddleocr_vl", {{kKv, 2}, {kDim, 128}}},
      {"sarvam_moe", {{kKv, 4}, {kDim, 64}}},
      {"param2moe", {{kKv, 8}, {kDim, 64}}},
      {"cosmos3_edge hy_v3 iquestcoder minimax_m2 ministral3 molmo2 seed_oss solar_open",
       {{kKv, 8}, {kDim, 128}}},
      {"gemma", {{kKv, 16}, {kDim, 256}}},
      {"helium", {{kKv, 20}, {kDim, 128}}},
      {"qwen3_vl", {{kKv, 32}, {kDim, 128}}},
      {"granite granite4_vision granitemoe granitemoeshared", {{kScale, 1}}},
      {"granite_docling", {{kKv, 4}, {kScale, 1.0 / 64}}},
      {"ministral mistral voxtral_realtime", {{kKv, 8}, {kWindow, 4096}}},
      {"moshi", {{kWindow, 3000}}},
      {"kyutai_speech_to_text", {{kWindow, 375}}},
      {"qwen3_moe", {{kKv, 4}, {kWindow, 4096}, {kSwitch, 0}}},
      {.types = "chatglm", .restate = chatglm},
      {.types = "dbrx", .restate = dbrx},
      {.types = "deepseek_ocr2", .restate = deepseek_ocr2},
      {.types = "diffllama", .restate = diffllama},
      {.types = "falcon gpt_bigcode", .defaults = {{"multi_query", 1}}},
      {.types = "hrm", .defaults = {{kDim, 128}, {"h_cycles", 2}, {"l_cycles", 3}}, .restate = hrm},
      {.types = "jetmoe",
       .defaults = {{kKv, 16}, {kDim, 128}, {"num_experts_per_tok", 2}},
       .restate = jetmoe},

      // GQA with windowed and full layers
      {"afmoe", {{kDim, 128}, {kWindow, 1024}, {kPeriod, 4}}, by_period},
      {"beam", {{kKv, 8}, {kDim, 128}, {kWindow, 512}, {kPeriod, 6}}, by_period_but_not_last},
      {"cohere2 olmo3", {{kWindow, 4096}, {kPeriod, 4}}, by_period},
      {"cohere2_moe", {{kDim, 128}, {kWindow, 4096}, {kPeriod, 4}}, by_period_after_dense_layers},
      {"cohere_compass", {{kWindow, 4096}}, only_if_listed},
      {"cwm", {{kKv, 8}, {kDim, 128}, {kWindow, 8192}, {kPeriod, 4}}, by_period_from_first},
      {"dots1", {{kKv, 32}, {kWindow, 4096}, {kFirst, 62}}, from_some_layer_on},
      {"ergo", {{kKv, 8}, {kWindow, 512}, {kPeriod, 4}}, by_period},
      {"exaone4 exaone4_5 exaone_moe", {{kKv, 32}, {kWindow, 4096}, {kPeriod, 4}}, by_period},
      {"gemma2 vaultgemma",
       {{kKv, 4}, {kDim, 256}, {kWindow, 4096}, {kPeriod, 2}, {kScalar, 256}, {kCap, 50}},
       by_period},
      {"gemma3",
       {{"num_attention_heads", 8}, {kKv, 4}, {kDim, 256}, {kWindow, 4096}, {kPeriod, 6}, {kScalar, 256}},
       by_period,
       gemma3},
      {"gemma3n",
       {{kKv, 2}, {kDim, 256}, {kWindow, 512}, {kPeriod, 5}, {kScale, 1}, {"num_kv_shared_layers", 15}},
       by_period},
      {"kolibri1", {{kKv, 4}, {kDim, 128}, {kWindow, 513}, {kPeriod, 5}}, by_period},
      {"mellum", {{kKv, 4}, {kDim, 128}, {kWindow, 1024}}, only_if_listed},
      {"modernbert-decoder", {{"local_attention", 128}, {kPeriod, 3}}, by_period_from_first, modernbert},
      {"muse_glimmer", {{kKv, 2}, {kDim, 128}, {kWindow, 2048}, {kPeriod, 4}}, by_period_from_last},
      {"muse_spark", {{kKv, 16}, {kDim, 64}, {kWindow, 2048}, {kPeriod, 4}}, by_period_from_last},
      {"qwen2", {{kKv, 32}, {kWindow, 4096}, {kSwitch, 0}, {kFirst, 28}}, from_some_layer_on},
      {"qwen2_5_omni", {{kKv, 4}, {kWindow, 32768}, {kSwitch, 0}, {kFirst, 28}}, from_some_layer_on},
      {"qwen2_5_vl qwen2_vl", {{kKv, 8}, {kWindow, 4096}, {kSwitch, 0}, {kFirst, 80}}, from_some_layer_on},
      {"qwen2_moe", {{kKv, 16}, {kWindow, 4096}, {kSwitch, 0}, {kFirst, 28}}, alternating_up_to_some_layer},
      {"qwen3", {{kKv, 32}, {kDim, 128}, {kWindow, 4096}, {kSwitch, 0}, {kFirst, 28}}, from_some_layer_on},
      {"smollm3", {{kKv, 4}, {kSwitch, 0}, {"no_rope_layer_interval", 4}}, where_rope_is_off},
      {"gpt_neo", {{"window_size", 256}, {kScale, 1}}, where_local, gpt_neo},

      // GQA with heads or scales that differ by layer
      {"gemma4",
       {{kKv, 4}, {kDim, 256}, {kWindow, 512}, {kPeriod, 6}, {kScale, 1}, {"global_head_dim", 512}},
       by_period_but_not_last,
       gemma4,
       gemma4_layer},
      {"gemma4_unified",
       {{kKv, 4}, {kDim, 256}, {kWindow, 1024}, {kPeriod, 6}, {kScale, 1}, {"global_head_dim", 512}},
       by_period_but_not_last,
       gemma4,
       gemma4_layer},
      {.types = "gpt-sw3 gpt2", .restate_layer = gpt2_layer},
      {"laguna", {{kKv, 8}, {kDim, 128}, {kWindow, 512}}, only_if_listed, nullptr, laguna_layer},
      {"step3p5", {{kKv, 8}, {kDim, 128}}, only_if_listed, drop_draft_layers, step3p5_layer},

      // GQA with sinks or chunks
      {.types = "gpt_oss",
       .defaults = {{kKv, 8}, {kDim, 64}, {kWindow, 128}, {kPeriod, 2}},
       .has_window = by_period,
       .traits = kSinkLogits,
       .finish_layer = add_sinks},
      {.types = "granite_swa",
       .defaults = {{kKv, 4}, {kWindow, 128}, {kPeriod, 4}, {kScale, 1}},
       .has_window = by_period_from_first,
       .traits = kSinkLogits,
       .finish_layer = add_sinks},
      {.types = "granitemoe_swa",
       .defaults = {{kWindow, 128}, {kPeriod, 4}, {kScale, 1}},
       .has_window = by_period_from_first,
       .traits = kSinkLogits,
       .finish_layer = add_sinks},
      {.types = "mimo_v2 mimo_v2_flash",
       .defaults = {{kKv, 4}, {kDim, 192}, {"v_head_dim", 128}, {"add_swa_attention_sink_bias", 1}},
       .restate = mimo,
       .restate_layer = mimo_layer,
       .traits = kSinkLogits,
       .finish_layer = add_mimo_sinks},
      {.types = "llama4",
       .defaults = {{kKv, 8}, {kDim, 128}, {"attention_chunk_size", 8192}, {"no_rope_layer_interval", 4}},
       .restate = llama4,
       .traits = kChunkedLayers,
       .finish_layer = add_chunk}};
  return table;
}

}  // namespace

// The text half of a multimodal model X has the type X_text or X_text_model.
bool lists_type(std::string_view types, const std::string& type) {
  const std::string spaced = fmt::format(" {} ", types);
  return std::ranges::any_of(std::array<std::string_view, 3>{"", "_text", "_text_model"}, [&](auto ending) {
    return type.size() > ending.size() && type.ends_with(ending) &&
           spaced.find(fmt::format(" {} ", type.substr(0, type.size() - ending.size()))) != std::string::npos;
  });
}

const Family* family_named(const std::string& type) {
  for (const std::vector<Family>* table : {&families(), &hybrid_families(), &sparse_families()}) {
    const auto found =
        std::ranges::find_if(*table, [&](const Family& family) { return lists_type(family.types, type); });
    if (found != table->end()) return &*found;
  }
  return nullptr;
}

}  // namespace mla
