// The families that are read. tests/python/test_model_families.py holds each row to the model's code in
// Transformers, and tests/cli/test_models.py has those whose code ships with the checkpoint. A multimodal
// model stands under its own type.
#include <algorithm>

#include "workloads/models/family.hpp"
#include "workloads/models/family_rules.hpp"

namespace mla {
namespace {

const std::vector<Family>& families() {
  using namespace family_rules;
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
      {"mimo_v2 mimo_v2_flash",
       {{kKv, 4}, {kDim, 192}, {"v_head_dim", 128}, {"add_swa_attention_sink_bias", 1}},
       only_if_listed,
       mimo,
       mimo_layer},
      {"step3p5", {{kKv, 8}, {kDim, 128}}, only_if_listed, step3p5, step3p5_layer}};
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
  const auto found =
      std::ranges::find_if(families(), [&](const Family& family) { return lists_type(family.types, type); });
  return found == families().end() ? nullptr : &*found;
}

}  // namespace mla
