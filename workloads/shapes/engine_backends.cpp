#include "workloads/shapes/engine_backends.hpp"

#include <algorithm>
#include <bit>

#include "spec/features.hpp"

namespace mla {
namespace {

// vLLM's flash_attn_max_num_splits_for_cuda_graph.
ParamValues splits_in_vllm_graphs(const Problem& /*problem*/) { return {{"num_splits", 32}}; }

ParamValues on_tensor_cores(const Problem& /*problem*/) { return {{"tensor_cores", 1}}; }

// SGLang's should_use_tensor_core. It verifies drafts with the prefill kernel, which always uses them.
ParamValues tensor_cores_in_sglang(const Problem& problem) {
  const mla_geometry& layer = problem.geometry;
  const bool used = layer.kv_format == MLA_KV_FP8 || layer.heads >= 4 * layer.kv_heads || problem.q_len > 1;
  return {{"tensor_cores", used ? 1 : 0}};
}

// In each engine's order of preference. A backend has a row for each kernel that it picks by the card.
const std::vector<EngineBackend>& backend_table() {
  using enum Engine;
  using enum EngineBackend::Pages;
  using Path = EngineBackend::Path;
  constexpr mla_op kMla = MLA_OP_MLA;
  constexpr mla_op kGqa = MLA_OP_GQA;
  const auto by = [](auto... kernels) { return Path{.kernels = {kernels...}}; };
  static const Path unmeasured;
  static const Path fp8_on_fa3{
      {"fa3_gqa_fast", "fa3_sinks_fast"},
      {"--attention-config", R"({"flash_attn_version": 3})"},
      "The default's time is FlashAttention 3's. For an fp8 cache vLLM 0.36 mostly takes version 4, which no "
      "provider times."};
  // clang-format off
  static const std::vector<EngineBackend> table{
      {kVllm,   kMla, "FLASHINFER_MLA", {10},           kMultipleOf32,   true,  unmeasured, unmeasured},
      {kVllm,   kMla, "FLASH_ATTN_MLA", {9},            kMultipleOf16,   true,  by("fa3_mla", "fa3_mla_wide"), std::nullopt, splits_in_vllm_graphs},
      {kVllm,   kMla, "FLASHMLA",       {9},            kMultipleOf64,   true,  by("flashmla_dense"), by("flashmla_fast")},
      {kVllm,   kMla, "TRITON_MLA",     {8, 9, 10, 12}, kMultipleOf16,   true,  by("vllm_triton"), by("vllm_triton_fp8")},

      {kVllm,   kGqa, "FLASHINFER",     {10},           kMultipleOf16,   false, unmeasured, unmeasured},
      {kVllm,   kGqa, "FLASH_ATTN",     {9},            kMultipleOf16,   true,  by("fa3_gqa", "fa3_sinks"), fp8_on_fa3, splits_in_vllm_graphs},
      {kVllm,   kGqa, "FLASH_ATTN",     {8, 10, 12},    kMultipleOf16,   true,  unmeasured, std::nullopt},
      {kVllm,   kGqa, "FLASHINFER",     {8},            kMultipleOf16,   false, by("flashinfer_gqa"), by("flashinfer_gqa"), on_tensor_cores},
      {kVllm,   kGqa, "FLASHINFER",     {9},            kMultipleOf16,   false, by("flashinfer_xqa"), by("flashinfer_xqa_fast")},
      {kVllm,   kGqa, "FLASHINFER",     {12},           kMultipleOf16,   false, by("flashinfer_xqa"), by("flashinfer_xqa")},
      {kVllm,   kGqa, "TRITON_ATTN",    {8, 9, 10, 12}, kMultipleOf16,   true,  unmeasured, unmeasured},

      // For MLA in fp8, fa3 and flashinfer widen the whole cache in every layer, which no provider does.
      {kSglang, kMla, "trtllm_mla",     {10},           kAny,            false, unmeasured, unmeasured},
      {kSglang, kMla, "fa3",            {9},            kAny,            true,  by("fa3_mla", "fa3_mla_wide"), unmeasured},
      {kSglang, kMla, "triton",         {8, 9, 10, 12}, kAny,            true,  unmeasured, unmeasured},
      {kSglang, kMla, "flashinfer",     {8, 9, 12},     kReadAsPagesOf1, true,  by("flashinfer_mla"), unmeasured},
      {kSglang, kMla, "flashmla",       {9},            kOnly64,         true,  by("flashmla_dense"), by("flashmla_fast")},

      {kSglang, kGqa, "trtllm_mha",     {10},           kAny,            false, unmeasured, unmeasured},
      {kSglang, kGqa, "fa3",            {9},            kAny,            true,  by("fa3_gqa", "fa3_sinks"), by("fa3_gqa_fast", "fa3_sinks_fast")},
      {kSglang, kGqa, "flashinfer",     {8, 9, 10, 12}, kReadAsPagesOf1, true,  by("flashinfer_gqa"), by("flashinfer_gqa"), tensor_cores_in_sglang},
      {kSglang, kGqa, "triton",         {8, 9, 10, 12}, kAny,            true,  unmeasured, unmeasured}};
  // clang-format on
  return table;
}

bool allows_pages(EngineBackend::Pages pages, int32_t size) {
  using enum EngineBackend::Pages;
  if (pages == kOnly64) return size == 64;
  return size % (pages == kMultipleOf16   ? 16
                 : pages == kMultipleOf32 ? 32
                 : pages == kMultipleOf64 ? 64
                                          : 1) ==
         0;
}

bool is_for_card(const EngineBackend& backend, const DeviceDescription& device) {
  return device.info.backend != MLA_BACKEND_HIP &&
         std::ranges::count(backend.generations, device.info.arch / 10) > 0;
}

// The stock backend that ours needs named, or null where the engine's own choice will do.
const EngineBackend* host_to_name(const std::vector<const EngineBackend*>& allowed) {
  const auto host = std::ranges::find_if(allowed, &EngineBackend::hosts_us);
  return host == allowed.begin() || host == allowed.end() ? nullptr : *host;
}

std::vector<std::string> our_options(Engine engine, const EngineBackend* host) {
  const char* ours = facts_of(engine).our_backend;
  if (engine == Engine::kSglang) {
    if (host == nullptr) return {"--decode-attention-backend", ours};
    return {"--attention-backend", host->name, "--decode-attention-backend", ours};
  }
  if (host == nullptr) return {"--attention-backend", ours};
  return {"--attention-backend", host->name, "--additional-config", R"({"mla_tune": true})"};
}

}  // namespace

const EngineFacts& facts_of(Engine engine) {
  static const std::array<EngineFacts, 2> facts{
      {{"vLLM", "MLA_TUNE", {64, 16}, {"vllm", "serve"}, "--block-size", "fp8"},
       {"SGLang", "mla_tune", {1, 16, 64}, {"sglang", "serve", "--model-path"}, "--page-size", "fp8_e4m3"}}};
  return facts.at(static_cast<size_t>(engine));
}

std::vector<std::string> EngineBackend::kernels(CacheLayout layout) const {
  if (pages == Pages::kReadAsPagesOf1 && layout.page_size != 1) return {};
  return path(layout).kernels;
}

bool has_known_backends(const DeviceDescription& device) {
  return std::ranges::any_of(backend_table(), [&](const auto& row) { return is_for_card(row, device); });
}

std::vector<const EngineBackend*> allowed_backends(Engine engine, const DeviceDescription& device, int32_t op,
                                                   CacheLayout layout) {
  std::vector<const EngineBackend*> allowed;
  for (const EngineBackend& row : backend_table()) {
    if (row.engine == engine && row.op == op && is_for_card(row, device) &&
        allows_pages(row.pages, layout.page_size) && (row.fp8 || !layout.is_fp8()))
      allowed.push_back(&row);
  }
  return allowed;
}

std::string why_left_to_engine(Engine engine, const DeviceDescription& device, const Stack& model,
                               CacheLayout layout) {
  const auto allowed = allowed_backends(engine, device, model.kinds.front().geometry.op, layout);
  if (has_known_backends(device) && std::ranges::none_of(allowed, &EngineBackend::hosts_us))
    return "the engine has no backend for such pages";
  if (std::ranges::any_of(model.kinds, [](const LayerKind& kind) { return has_lists(kind.geometry); }))
    return "the backends for sparse layers are not compared";
  if (engine == Engine::kVllm) return "";
  // Our backend takes no more, whatever the device's kernels can do.
  const Features taken(MLA_BASIC_FEATURES " sinks chunk cp_size cp_rank");
  for (const LayerKind& kind : model.kinds) {
    if (const auto refusal = taken.refusal(kind.geometry)) return "it " + *refusal;
  }
  if (layout.is_fp8() && model.cache_format) return "it leaves a checkpoint's fp8 scales to SGLang";
  return std::has_single_bit(static_cast<uint32_t>(layout.page_size)) ? ""
                                                                      : "it needs pages of a power of two";
}

std::vector<std::string> serve_words(Engine engine, const DeviceDescription& device, const Deployment& what) {
  const auto& [name, model, layout, backend, is_format_fixed] = what;
  const EngineFacts& facts = facts_of(engine);
  const mla_geometry& layer = model.kinds.front().geometry;
  const bool is_fp16 = layer.q_dtype == MLA_DTYPE_FP16;
  const char* dtype = is_fp16 ? "float16" : "bfloat16";
  std::vector<std::string> words = facts.serve;
  const auto add = [&](const std::vector<std::string>& more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  add({name});
  if (model.tp > 1) add({"--tensor-parallel-size", std::to_string(model.tp)});
  if (model.dtype != layer.q_dtype) add({"--dtype", dtype});
  // Left alone, the engines follow a checkpoint that quantises its cache. SGLang has no word for fp16 here.
  if (layout.is_fp8()) {
    add({"--kv-cache-dtype", facts.fp8_name});
  } else if ((model.cache_format || is_format_fixed) && (!is_fp16 || engine == Engine::kVllm)) {
    add({"--kv-cache-dtype", dtype});
  }
  add({facts.page_option, std::to_string(layout.page_size)});
  if (backend == nullptr) {
    add(our_options(engine, host_to_name(allowed_backends(engine, device, layer.op, layout))));
  } else {
    add({"--attention-backend", backend->name});
    add(backend->path(layout).options);
  }
  return words;
}

}  // namespace mla
