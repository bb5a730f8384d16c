// Masks, scales, long drafts and block lists, on every backend whose kernels declare them.
#include "support/generated_conformance.hpp"
#include "support/problem_text.hpp"

namespace mla::test {
namespace {

class VariantConformance : public OnGeneratedData {
 protected:
  void expect_right(const std::string& fields, const std::vector<int32_t>& lengths) const {
    const Problem problem = problem_of(fields, lengths);
    for (const ParamValues& pinned : {splits_of(1), splits_of(5)}) {
      const std::set<std::string> families = run_all(problem, pinned);
      EXPECT_TRUE(families.contains("persistent") && families.contains("splitk")) << problem.text();
    }
    expect_right_at_edges(problem);
  }
};

INSTANTIATE_TEST_SUITE_P(, VariantConformance, every_backend(), backend_name);

TEST_P(VariantConformance, ChunksWhoseBorderFallsAmongTheNewTokens) {
  expect_right(kSmallGqa + "chunk=100 q_len=4", {402, 0, 100, 4, 399});
  expect_right(kSmallGqa + "chunk=2 q_len=5 sinks=true", {51, 6});
  expect_right(kSmallMla + "chunk=96 window=40 q_len=2", {193, 250});
}

TEST_P(VariantConformance, NewTokensThatSeeEachOther) {
  expect_right(kSmallGqa + "causal=false q_len=5 qk_dim=96 v_dim=96", {300, 5, 0});
  expect_right(kSmallMla + "causal=false q_len=3", {130, 3});
}

TEST_P(VariantConformance, SixteenNewTokens) {
  expect_right(kSmallGqa + "q_len=16 window=20", {200, 16});
  expect_right(kSmallMla + "q_len=13 qk_dim=320 v_dim=256", {150, 13});
}

TEST_P(VariantConformance, DimsThatDifferOrFillNoPanel) {
  const std::string fp8 = " kv_format=" + kKvFormats.of(native_fp8());
  expect_right(kSmallGqa + "qk_dim=192 v_dim=128 sinks=true window=128", {300, 1});
  expect_right(kSmallGqa + "qk_dim=192 v_dim=128 q_len=2" + fp8, {300, 2});
  expect_right(kSmallGqa + "qk_dim=192 v_dim=192", {130});
  expect_right(kSmallGqa + "qk_dim=32 v_dim=96" + fp8, {130});
  expect_right(kSmallMla + "qk_dim=320 v_dim=256 sinks=true kv_format=mxfp4", {130, 0});
}

TEST_P(VariantConformance, MasksAtDimsThatOnlyBmmMayTake) {
  if (emulated()) GTEST_SKIP() << "bmm_rocblas has no masks";
  EXPECT_TRUE(run_all(problem_of("heads=4 qk_dim=512 v_dim=512 sinks=true chunk=50 q_len=3", {152, 0, 3}))
                  .contains("bmm"));
}

TEST_P(VariantConformance, MasksOfManyRows) {
  if (!is_real_gpu()) GTEST_SKIP() << "only there are the kernels for many rows others";
  for (const char* format : {"kv_format=bf16 ", "kv_format=fp8 "}) {
    expect_right(kSmallMla + format + "heads=24 chunk=96 q_len=5 sinks=true", {193, 450, 0});
    expect_right(kSmallMla + format + "heads=64 cp_size=2 cp_rank=1 q_len=2", {300, 1});
  }
}

TEST_P(VariantConformance, AnFp8QAndScalesForEachKvHead) {
  const std::string fp8 = " kv_format=" + kKvFormats.of(native_fp8());
  expect_right(kSmallGqa + "q_dtype=fp8 head_scales=true q_len=2" + fp8, {300, 0, 17});
  expect_right(kSmallGqa + "q_dtype=fp16 head_scales=true" + fp8, {70});
  expect_right(kSmallMla + "q_dtype=fp8" + fp8, {200, 1});
  expect_right(kSmallMla + "q_dtype=fp8 topk=40" + fp8, {200, 1});
}

TEST_P(VariantConformance, EachRankOfContextParallelism) {
  for (int rank = 0; rank < 3; ++rank) {
    const std::string share = fmt::format("cp_size=3 cp_rank={} ", rank);
    expect_right(kSmallMla + share + "q_len=4", {130, 0, 4, 35});
    expect_right(kSmallGqa + share + "cp_interleave=16 q_len=3 " +
                     std::array{"window=70", "chunk=50", "causal=0"}.at(rank),
                 {160, 33, 0, 16});
  }
}

TEST_P(VariantConformance, EdgeListsOfBlocks) {
  expect_right(kSmallGqa + "index_block=32 topk=160 index_lists=2 q_len=3", {1500, 0, 33, 161});
  expect_right(kSmallGqa + "index_block=8 topk=24 lists=irregular sinks=true q_len=2", {203, 9});
  expect_right(kSmallGqa + "index_block=128 topk=256 causal=false q_len=2", {700});
}

}  // namespace
}  // namespace mla::test
