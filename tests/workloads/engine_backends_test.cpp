// The engines' rules on other cards than Hopper, which tests/cli/test_advice.py covers.
#include "workloads/shapes/engine_backends.hpp"

#include <gtest/gtest.h>

#include "base/escapes.hpp"

namespace mla {
namespace {

DeviceDescription card(int32_t arch, int32_t backend = MLA_BACKEND_CUDA) {
  return {.info = {.backend = backend, .arch = arch}};
}

std::string default_backend(Engine engine, const DeviceDescription& device, mla_op op, CacheLayout layout) {
  const auto allowed = allowed_backends(engine, device, op, layout);
  return allowed.empty() ? "" : allowed.front()->name;
}

TEST(EngineBackends, TheDefaultFollowsTheCardAndTheCache) {
  EXPECT_EQ(default_backend(Engine::kVllm, card(90), MLA_OP_MLA, {MLA_KV_FP8, 64}), "FLASHMLA");
  EXPECT_EQ(default_backend(Engine::kVllm, card(90), MLA_OP_MLA, {MLA_KV_FP8, 16}), "TRITON_MLA");
  EXPECT_EQ(default_backend(Engine::kVllm, card(90), MLA_OP_MLA, {MLA_KV_BF16, 1}), "");
  EXPECT_EQ(default_backend(Engine::kVllm, card(80), MLA_OP_MLA, {MLA_KV_BF16, 64}), "TRITON_MLA");
  EXPECT_EQ(default_backend(Engine::kVllm, card(89), MLA_OP_GQA, {MLA_KV_BF16, 64}), "FLASH_ATTN");
  EXPECT_EQ(default_backend(Engine::kVllm, card(89), MLA_OP_GQA, {MLA_KV_FP8, 64}), "FLASHINFER");
  EXPECT_EQ(default_backend(Engine::kSglang, card(80), MLA_OP_GQA, {MLA_KV_BF16, 1}), "flashinfer");
  EXPECT_EQ(default_backend(Engine::kVllm, card(942, MLA_BACKEND_HIP), MLA_OP_MLA, {MLA_KV_BF16, 64}), "");
}

TEST(EngineBackends, OurCommandNamesAStockBackendWhereTheDefaultCannotHostUs) {
  Stack model{.kinds = {{}}, .dtype = MLA_DTYPE_BF16};
  model.kinds.front().geometry.op = MLA_OP_GQA;
  const Deployment ours{"llama", model, {MLA_KV_BF16, 64}, nullptr, false};
  EXPECT_EQ(shell_command(serve_words(Engine::kVllm, card(100), ours)),
            "vllm serve llama --block-size 64 --attention-backend FLASH_ATTN "
            R"(--additional-config '{"mla_tune": true}')");
  EXPECT_EQ(shell_command(serve_words(Engine::kSglang, card(90), ours)),
            "sglang serve --model-path llama --page-size 64 --decode-attention-backend mla_tune");
}

TEST(EngineBackends, LayersThatWeLeaveToTheEngineAreNotCountedAsOurs) {
  const DeviceDescription cpu = card(0, MLA_BACKEND_CPU);  // Its kernels have sinks and chunks.
  for (const Engine engine : {Engine::kVllm, Engine::kSglang}) {
    Stack model{.kinds = {{}}};
    EXPECT_EQ(why_left_to_engine(engine, cpu, model, {MLA_KV_BF16, 64}), "");
    model.kinds.emplace_back().geometry.sinks = 1;
    model.kinds.back().geometry.chunk = 64;
    model.kinds.back().geometry.cp_size = 2;
    EXPECT_EQ(why_left_to_engine(engine, cpu, model, {MLA_KV_BF16, 64}), "");
    model.kinds.back().geometry.cp_interleave = 16;
    EXPECT_EQ(why_left_to_engine(engine, cpu, model, {MLA_KV_BF16, 64}),
              engine == Engine::kVllm ? "" : "it does not support cp_interleave");
  }
}

}  // namespace
}  // namespace mla
