// Sparse layers and sinks, on every backend whose kernels declare them.
#include <numeric>

#include "support/generated_conformance.hpp"
#include "support/sparse_layers.hpp"

namespace mla::test {
namespace {

class SparseConformance : public OnGeneratedData {
 protected:
  static bool reads(mla_kv_format format) {
    return format != MLA_KV_FP8_FNUZ || GetParam() != MLA_BACKEND_CUDA;
  }
};

INSTANTIATE_TEST_SUITE_P(, SparseConformance, every_backend(), backend_name);

TEST_P(SparseConformance, OneCacheInEachFormatAndPattern) {
  for (const mla_kv_format format :
       {MLA_KV_FP8_DSV32, MLA_KV_FP8, MLA_KV_FP8_FNUZ, MLA_KV_BF16, MLA_KV_FP16}) {
    if (!reads(format)) continue;
    for (const ListPattern pattern : {kClusteredLists, kUniformLists, kIrregularLists}) {
      Problem problem = one_cache(format, 5, 150, {4000, 0, 2, 151}, 2);
      problem.lists = pattern;
      expect_fused_kernels(problem);
    }
  }
}

TEST_P(SparseConformance, TwoCachesWithSinks) {
  for (const mla_kv_format format : {MLA_KV_FP8_DSV4, MLA_KV_FP8, MLA_KV_BF16, MLA_KV_FP16}) {
    for (const auto& [topk, compress] : {std::pair(70, 4), {0, 128}, {0, 0}}) {
      if (compress == 0 && format != MLA_KV_FP8_DSV4) continue;  // which is dense
      Problem problem = two_caches(format, 17, topk, compress, {9000, 3, 0, 130}, 3);
      problem.lists = kIrregularLists;
      expect_fused_kernels(problem);
    }
  }
}

// The gap of an irregular list leaves whole splits with nothing to see.
TEST_P(SparseConformance, EdgeSplitsOfHolesAndAcrossCaches) {
  const int least_tile = GetParam() == MLA_BACKEND_CPU ? 8 : 16;
  for (const int splits : {1, 3, 128}) {
    Problem problem = two_caches(MLA_KV_FP8_DSV4, 3, 512, 4, {5000});
    problem.lists = kIrregularLists;
    expect_fused_kernels(
        problem,
        {{"splits", splits}, {"ctas", 0}, {"tile", least_tile}, {"max_splits", splits}, {"ctas_per_sm", 8}});
  }
}

TEST_P(SparseConformance, EdgeHeadCountsPageSizesAndSoftCap) {
  for (const auto& [heads, page_size] : {std::pair(1, 1), {128, 7}, {33, 256}}) {
    for (Problem problem : {one_cache(MLA_KV_FP8_DSV32, heads, 99, {300, 1}),
                            two_caches(MLA_KV_FP8_DSV4, heads, 9, 3, {300, 1})}) {
      problem.geometry.page_size = page_size;
      problem.geometry.soft_cap = heads == 33 ? 3 : 0;
      expect_fused_kernels(problem);
    }
  }
}

// Without `topk`, one list may be far longer than the others. Without lengths, theirs end in a long run of
// -1.
TEST_P(SparseConformance, EdgeListsOfVeryDifferentLengths) {
  expect_fused_kernels(two_caches(MLA_KV_FP8_DSV4, 2, 0, 2, {2500, 0, 70}));
}

TEST_P(SparseConformance, EdgeFp16QueryOnTwoFp8Caches) {
  for (const mla_kv_format format : {MLA_KV_FP8, MLA_KV_FP8_FNUZ}) {
    if (!reads(format)) continue;
    Problem problem = two_caches(format, 4, 40, 4, {300, 33});
    problem.geometry.q_dtype = MLA_DTYPE_FP16;
    expect_fused_kernels(problem);
  }
}

// On a GPU, CTAs then end one token and begin another, in each of their widths.
TEST_P(SparseConformance, MoreTokensThanUnits) {
  if (!is_real_gpu()) GTEST_SKIP() << "it is sized for a card";
  std::vector<int32_t> lengths(device().info().units * 5 / 7, 3000);
  lengths[3] = 0;
  lengths[7] = 70;
  for (const mla_kv_format format : {MLA_KV_FP8_DSV32, MLA_KV_FP8, MLA_KV_BF16})
    expect_fused_kernels(one_cache(format, 40, 700, lengths, 2));
  for (const mla_kv_format format : {MLA_KV_FP8_DSV4, MLA_KV_BF16})
    expect_fused_kernels(two_caches(format, 64, 512, 4, lengths));
}

TEST_P(SparseConformance, SinksOfDenseLayers) {
  for (mla_geometry geometry : {geometry_of(native_fp8()), gqa_geometry(MLA_KV_FP16, 6, 2, 64)}) {
    geometry.sinks = 1;
    const Problem problem{.geometry = geometry, .batch = 3, .kv_len = 300, .q_len = 2, .each = {300, 0, 2}};
    std::set<std::string> families{"persistent", "splitk"};
    if (GetParam() != MLA_BACKEND_HIP) families.insert("bmm");
    if (GetParam() != MLA_BACKEND_HIP && geometry.op == MLA_OP_GQA) families.insert("verify");
    EXPECT_EQ(run_all(problem, splits_of(3)), families);
  }
}

}  // namespace
}  // namespace mla::test
