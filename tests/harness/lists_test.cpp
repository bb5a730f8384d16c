#include <gtest/gtest.h>

#include "harness/inputs/list_patterns.hpp"
#include "harness/verify/reference.hpp"
#include "support/cases.hpp"
#include "support/sparse_layers.hpp"

namespace mla::test {
namespace {

std::set<int32_t> entries_in(const std::vector<EntryList>& lists, int32_t unit = 1) {
  std::set<int32_t> entries;
  for (const EntryList& list : lists) {
    for (const int32_t entry : list) {
      if (entry >= 0) entries.insert(entry / unit);
    }
  }
  return entries;
}

TEST(Lists, TheyNameAsManyRowsAsTheBytesCount) {
  for (const ListPattern pattern : {kClusteredLists, kUniformLists, kIrregularLists}) {
    for (const int32_t length : {0, 3, 130, 256, 259, 300, 600, 100000}) {
      for (Problem problem : {one_cache(MLA_KV_FP8_DSV32, 1, 256, {length}, 3),
                              two_caches(MLA_KV_FP8_DSV4, 1, 64, 4, {length}, 3),
                              two_caches(MLA_KV_FP8_DSV4, 1, 0, 128, {length}, 3)}) {
        problem.lists = pattern;
        int64_t rows = 0;
        for (int cache = 0; cache < cache_count(problem.geometry); ++cache) {
          const CacheUse use = CacheUse::of(problem.geometry, cache);
          const std::vector<EntryList> lists = draw_lists(problem, cache, 0, length);
          const std::set<int32_t> entries = entries_in(lists);
          rows += std::ssize(entries);
          EXPECT_TRUE(entries.empty() || *entries.rbegin() < use.entries(length)) << problem.text();
          EXPECT_EQ(entries_in({lists.back()}).size(), use.list_length(length)) << problem.text();
        }
        EXPECT_EQ(problem.cache_bytes(), rows * (problem.geometry.compress > 0 ? 584 : 656))
            << problem.text();
      }
    }
  }
}

TEST(Lists, ClusteredOnesTouchFewPagesAndHoldTheLatestTokens) {
  Problem problem = one_cache(MLA_KV_BF16, 1, 2048, {131072});
  const std::vector<EntryList> clustered = draw_lists(problem, 0, 0, problem.kv_len);
  EXPECT_LT(entries_in(clustered, 64).size(), 300);
  EXPECT_EQ(clustered[0].front(), 0);
  EXPECT_EQ(clustered[0][2048 - 512], 131072 - 512);
  problem.lists = kUniformLists;
  EXPECT_GT(entries_in(draw_lists(problem, 0, 0, problem.kv_len), 64).size(), 1200);
}

// Each entry in turn gets its weight or its value wrong in the head of even weights. The log-sum-exp stays.
TEST(Lists, AnyOneEntryOfTheModelsListsCounts) {
  constexpr ptrdiff_t kFlatHead = 1;
  constexpr ptrdiff_t kColumns = 512;
  for (const Problem& problem :
       {one_cache(MLA_KV_FP8_DSV32, 2, 2048, {32768}), one_cache(MLA_KV_BF16, 16, 2048, {32768}),
        two_caches(MLA_KV_FP8_DSV4, 16, 1024, 4, {32768})}) {
    const ReferenceSequence token =
        reference_sequences(problem, 3, 0, problem.kv_len, QueryKind::kNormal).front();
    const Expected expected = expected_of(problem, 3, {0}, QueryKind::kNormal);
    ASSERT_TRUE(judge(problem.geometry, rounded(expected), expected, kExactGate).passed());
    const double sink = token.sinks.empty() ? 0 : std::exp(token.sinks[kFlatHead]);
    std::vector<double> row(problem.geometry.qk_dim);
    for (int entry = 0; entry < token.kv_len; ++entry) {
      token.read(Side::kKey, entry, 0, row.data());
      for (const double change : {-1.0, 1.0}) {
        Expected wrong = expected;
        for (ptrdiff_t column = 0; column < kColumns; ++column)
          wrong.out[kFlatHead * kColumns + column] += change * row[column] / (token.kv_len + sink);
        ASSERT_FALSE(judge(problem.geometry, rounded(wrong), expected, kExactGate).passed())
            << problem.text() << ", entry " << entry;
      }
    }
  }
}

TEST(Lists, APackedFormatLosesAFewPercent) {
  for (const Problem& problem :
       {one_cache(MLA_KV_FP8_DSV32, 4, 64, {500}), two_caches(MLA_KV_FP8_DSV4, 4, 0, 0, {500})}) {
    const double loss = format_loss(problem, 3, expected_of(problem, 3, {0}, QueryKind::kNormal));
    EXPECT_GT(loss, 0.01);
    EXPECT_LT(loss, 0.15);
  }
}

}  // namespace
}  // namespace mla::test
