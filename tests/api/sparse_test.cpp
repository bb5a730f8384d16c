#include "fixture.hpp"
#include "support/sparse_layers.hpp"

namespace mla::api_test {
namespace {

class Sparse : public OnBackend {
 protected:
  struct Layer {
    Problem problem;
    Operands operands;
    libmla::Attention attention;
    Workspace workspace;
    mla_step_plan plan{};

    Layer(Device& device, const Problem& given, uint32_t flags = 0)
        : problem(given),
          operands(generated(device, given)),
          attention(attention_on(device, given.geometry, nullptr, flags)),
          workspace(device, attention.worst_workspace(given.step())) {
      const mla_step step = without_hints(problem.step());
      const mla_workspace memory = workspace.get();
      libmla::check(mla_plan(attention.get(), &step, nullptr, &memory, device.stream(), &plan));
    }

    mla_status run(const mla_tensors& tensors, const mla_sequences* sequences = nullptr) const {
      const mla_workspace memory = workspace.get();
      return mla_run(&plan, sequences, &tensors, &memory, operands.device().stream());
    }
  };
};

INSTANTIATE_TEST_SUITE_P(Api, Sparse, testing::Values(MLA_BACKEND_CPU, MLA_BACKEND_CUDA, MLA_BACKEND_HIP),
                         [](const auto& backend) { return kBackends.of(backend.param); });

TEST_P(Sparse, OnePlanServesLayersWithOtherLists) {
  for (const uint32_t flags : {0U, MLA_BATCH_INVARIANT}) {
    const Layer planned(device(), test::two_caches(MLA_KV_FP8_DSV4, 8, 64, 4, {2000, 40, 0}, 2), flags);
    for (const std::vector<int32_t>& lengths : {planned.problem.each, {2, 2000, 1500}}) {
      Problem problem = test::two_caches(MLA_KV_FP8_DSV4, 8, 64, 4, lengths, 2);
      problem.lists = kIrregularLists;
      const Operands operands = generated(device(), problem);
      ASSERT_EQ(planned.run(operands.tensors()), MLA_OK) << mla_last_error();
      EXPECT_EQ(fault_of(operands, expected_for(problem)), "");
      EXPECT_TRUE(planned.workspace.state.guards_intact() && planned.workspace.scratch.guards_intact());
    }
  }
}

TEST_P(Sparse, BadOperandsAreNamedAndNothingIsWritten) {
  if (GetParam() != MLA_BACKEND_CPU) GTEST_SKIP() << "the host cannot read lists that are on a card";
  const Layer layer(device(), test::two_caches(MLA_KV_FP8_DSV4, 2, 64, 4, {2000, 300}));
  const int32_t slots = layer.operands.tensors().lists2.slot_count;
  const auto with_list = [&](int32_t second_index, int32_t length) {
    return [=, this](mla_tensors& tensors) {
      tensors.lists2 = {upload<int32_t>({-1, second_index}), upload<int32_t>({0, length}), 0, 2, slots};
    };
  };
  const std::vector<std::pair<std::string, std::function<void(mla_tensors&)>>> mistakes{
      {fmt::format("lists2.indices[1][1] is {}", slots), with_list(slots, 2)},
      {"lists2.indices[1][1] is -2", with_list(-2, 2)},
      {"lists2.lens[1] is 3", with_list(0, 3)},
      {"lists2.lens[1] is -1", with_list(0, -1)},
      {"lists is not set", [](mla_tensors& tensors) { tensors.lists = {}; }},
      {"lists.indices is NULL", [](mla_tensors& tensors) { tensors.lists.indices = nullptr; }},
      {"lists.indices: token_stride_bytes is 8",
       [](mla_tensors& tensors) { tensors.lists.token_stride_bytes = 8; }},
      {"lists.width is -1", [](mla_tensors& tensors) { tensors.lists.width = -1; }},
      {"sinks is NULL", [](mla_tensors& tensors) { tensors.sinks = nullptr; }},
      {"k2 is NULL", [](mla_tensors& tensors) { tensors.k2.data = nullptr; }},
      {"page_size2 is 0", [](mla_tensors& tensors) { tensors.page_size2 = 0; }},
      {"k: page_stride_bytes is 36864", [](mla_tensors& tensors) { tensors.k.page_stride_bytes = 36864; }},
      {"has rows of 576 bytes", [](mla_tensors& tensors) {
         tensors.k.token_stride_bytes = 592;
         tensors.k.page_stride_bytes *= 2;
       }}};
  for (const auto& [words, spoil] : mistakes) {
    mla_tensors tensors = layer.operands.tensors();
    spoil(tensors);
    EXPECT_TRUE(rejected(layer.run(tensors), words));
  }
  const mla_sequences ragged{.qo_indptr = upload<int32_t>({0, 1, 2})};
  EXPECT_TRUE(rejected(layer.run(layer.operands.tensors(), &ragged), "give it no qo_indptr"));
  EXPECT_EQ(layer.operands.observe().not_finite, 2 * 2 * 513);

  mla_tensors cut = layer.operands.tensors();
  with_list(slots, 1)(cut);
  EXPECT_EQ(layer.run(cut), MLA_OK) << "what follows a length is not read";
}

TEST_P(Sparse, WhatTheGeometryDoesNotAnnounceIsRefused) {
  const Layer layer(device(), test::one_cache(MLA_KV_BF16, 2, 8, {20}));
  mla_tensors tensors = layer.operands.tensors();
  tensors.k2 = tensors.k;
  EXPECT_TRUE(rejected(layer.run(tensors), "set its `compress`"));
  tensors.sinks = upload<float>({0, 0});
  EXPECT_TRUE(rejected(layer.run(tensors), "set its `sinks`"));
}

}  // namespace
}  // namespace mla::api_test
