// The CPU kernels' inner loops, on every instruction set that this processor has.
#include "kernels/cpu/vectors/vectors.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <vector>

#include "base/random.hpp"

namespace mla::cpu {
namespace {

class Vectors : public testing::TestWithParam<int64_t> {
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    if (std::string_view(vector_target()) != hwy::TargetName(GetParam())) GTEST_SKIP() << "not in this build";
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(, Vectors, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

constexpr int kDim = 3 * kBlock;

void expect_decoded(int codec, const std::vector<uint8_t>& row, const std::vector<uint8_t>& scales) {
  std::vector<float> values(kDim);
  decode_row({codec, Scaling::kNone, kDim}, row.data(), scales.data(), values.data());
  for (int column = 0; column < kDim; ++column) {
    const float expected = decode_value(codec, row.data(), scales.data(), column);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(values[column]) : values[column] == expected)
        << "codec " << codec << ", column " << column << ": " << values[column] << " for " << expected;
  }
}

// One code a row, since a NaN sends its whole row down another path.
TEST_P(Vectors, DecodeEveryCode) {
  for (const int codec : {MLA_KV_BF16, MLA_KV_FP16, MLA_KV_FP8, MLA_KV_FP8_FNUZ}) {
    const int64_t bytes = format_of(codec).row_bytes(kDim) / kDim;
    for (int code = 0; code < 1 << (8 * bytes) && !HasFailure(); ++code) {
      std::vector<uint8_t> row(kDim * bytes, 0x31);
      for (int byte = 0; byte < bytes; ++byte) row[code % kDim * bytes + byte] = code >> (8 * byte);
      expect_decoded(codec, row, {});
    }
  }
}

TEST_P(Vectors, DecodeNibblesAtEveryScale) {
  Random random(1);
  for (int scale = 0; scale < 256 && !HasFailure(); ++scale) {
    std::vector<uint8_t> row(kDim / 2);
    for (uint8_t& byte : row) byte = random.below(256);
    expect_decoded(MLA_KV_MXFP4, row, {static_cast<uint8_t>(scale), 127, static_cast<uint8_t>(255 - scale)});
    expect_decoded(MLA_KV_INT4_FP8, row, {});
  }
}

// Their products sum exactly in any order.
std::vector<float> small_integers(Random& random, int count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.below(17) - 8);
  return values;
}

TEST_P(Vectors, ProductsAreRightAtEveryWidth) {
  constexpr int kTokens = 3 * kTokenGroup;
  Random random(2);
  for (int dim = kBlock; dim <= 576; dim += kBlock) {
    const auto cache = small_integers(random, kTokens * dim);
    const auto queries = small_integers(random, dim * kBlockRows);
    const auto weights = small_integers(random, kTokens * kBlockRows);
    auto sums = small_integers(random, kBlockRows * dim);
    auto expected_sums = sums;
    std::vector<float> scores(weights.size());
    auto expected_scores = scores;
    for (int token = 0; token < kTokens; ++token) {
      for (int row = 0; row < kBlockRows; ++row) {
        for (int column = 0; column < dim; ++column) {
          const float value = cache[token * dim + column];
          expected_scores[token * kBlockRows + row] += value * queries[column * kBlockRows + row];
          expected_sums[row * dim + column] += value * weights[token * kBlockRows + row];
        }
      }
    }
    const std::vector ahead(random.below(100), reinterpret_cast<const uint8_t*>(cache.data()));
    score_tokens(cache.data(), kTokens, dim, queries.data(), scores.data(), ahead);
    add_values(weights.data(), cache.data(), kTokens, dim, dim, kBlockRows, sums.data(), ahead);
    EXPECT_EQ(scores, expected_scores) << dim;
    EXPECT_EQ(sums, expected_sums) << dim;
  }
}

}  // namespace
}  // namespace mla::cpu
