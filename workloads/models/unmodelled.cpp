// The kinds of attention that are refused by name, and what gives each away.
#include <algorithm>
#include <set>

#include "spec/spelling.hpp"
#include "workloads/models/family.hpp"

namespace mla {
namespace {

struct Unmodelled {
  std::string_view kind;
  std::string_view types;                     // between spaces
  std::vector<std::string_view> fields = {};  // how their names start
  Traits trait = 0;                           // of the families that do read it
};

const std::vector<Unmodelled>& unmodelled_kinds() {
  static const std::vector<Unmodelled> kinds{
      {"sparse attention",
       "deepseek_v32 deepseek_v4 deepseek_v41 glm5_next glm_moe_dsa hy_v4 hy_v4_vl mistral_large4",
       {"index_topk", "indexer_"},
       kIndexedLayers},
      {"sparse attention", "axk2 dots3_note kolibri1_1", {"dsa_config"}},
      {"sparse attention over block lists", "qwen4_exp", {"sparse_config", "sparse_attention"}},
      {"block-sparse attention", "big_bird phi3small", {"blocksparse_"}},
      {"compressed attention", "", {"compress_ratios"}, kCompressedLayers},
      {"attention sinks",
       "gpt_oss granite_swa granitemoe_swa",
       {"add_swa_attention_sink", "add_full_attention_sink", "learnable_sink"},
       kSinkLogits},
      {"attention sinks", "flint"},
      {"chunked attention", "llama4 reformer", {"attention_chunk_size"}, kChunkedLayers},
      {"dual-chunk attention", "", {"dual_chunk_attention"}},
      {"a window that spares the prompt", "unlimited_ocr"},
      {"linear attention",
       "bailing_hybrid kimi_linear lara_mini minimax olmo_hybrid qwen3_5 qwen3_5_moe qwen3_next",
       {"linear_attn", "linear_num_", "full_attention_interval"},
       kLinearLayers},
      {"state-space layers",
       "bamba falcon_h1 falcon_mamba granitemoehybrid jamba mamba mamba2 nemotron_h zamba zamba2",
       {"mamba_", "ssm_", "hybrid_override_pattern"},
       kStateSpaceLayers},
      {"recurrent layers", "dory recurrent_gemma rwkv xlstm"},
      {"convolution layers", "lfm2 lfm2_moe lfm3 zaya", {}, kConvolutionLayers},
      {"layers of several shapes", "blt", {"block_configs", "hybrid_layer_pattern"}},
      {"a cache of another layer or model", "gemma4_assistant gemma4_unified_assistant", {"use_cla"}},
      {"ALiBi", "bloom mpt", {"alibi"}},
      {"a bias on the scores", "cpmant doge inkling xlnet"},
      {"a bias on the scores and a sink for each token", "inkling2 inkling2_loop"},
      {"cross-attention",
       "evolla idefics mllama trocr",
       {"cross_attention_layers", "add_cross_attention", "is_encoder_decoder"}},
      {"an encoder", "bert diffusion_gemma electra modernbert roberta xlm-roberta"}};
  return kinds;
}

}  // namespace

void refuse_unmodelled(const std::string& evidence, std::string_view kind) {
  reject("{} means {}, which is not modelled for this family; see docs/models.md", evidence, kind);
}

void refuse_unmodelled_type(const std::string& type, Traits traits) {
  for (const Unmodelled& one : unmodelled_kinds()) {
    if ((one.trait & traits) == 0 && lists_type(one.types, type))
      refuse_unmodelled(fmt::format("model_type '{}'", type), one.kind);
  }
}

void refuse_unmodelled_fields(const Settings& settings, Traits traits) {
  for (const std::string& name : settings.names()) {
    for (const Unmodelled& one : unmodelled_kinds()) {
      const auto starts_name = [&](std::string_view start) { return name.starts_with(start); };
      if ((one.trait & traits) == 0 && std::ranges::any_of(one.fields, starts_name) && settings.is_on(name))
        refuse_unmodelled(settings.path(name), one.kind);
    }
  }
  // MiniMax writes 1 for softmax attention.
  if (settings.is_on("attn_type_list") &&
      std::ranges::any_of(settings.words("attn_type_list"),
                          [](const auto& type) { return parse_real(type) != 1; }))
    refuse_unmodelled(settings.path("attn_type_list"), "linear attention");
  static const std::set<std::string> modelled{"mla",    "gqa", "mha", "mqa", "full", "full_attention",
                                              "default"};
  for (const char* name : {"attention_type", "attn_type", "attention_method"}) {
    if (settings.has(name) && !modelled.contains(settings.word(name)))
      refuse_unmodelled(settings.path(name), fmt::format("'{}' attention", settings.word(name)));
  }
}

}  // namespace mla
