// Faults that other projects shipped, each with its right value, and seeded random problems. Where Q is zero
// the output is the mean of the visible values.
#include "support/conformance.hpp"

#include "base/random.hpp"

namespace mla::test {
namespace {

using Conformance = OnEveryBackend;

constexpr std::array kWholeNumberFormats{MLA_KV_BF16, MLA_KV_FP16, MLA_KV_FP8};

// One page of ones, which every entry of the block table names.
Case one_shared_page(mla_kv_format format, int heads, int batch, int kv_len) {
  return shared_page_of_ones(geometry_of(format, 64, heads), batch, kv_len);
}

TEST_P(Conformance, EdgeEmptySplitsAreNotMerged) {
  for (const mla_kv_format format : formats()) {
    const Case data = make_case(
        {.geometry = geometry_of(format), .kv_lens = {3, 600}, .key = [](int sequence, int position, int) {
           return static_cast<float>(sequence == 0 ? position + 1 : 1);
         }});
    expect_token(data, 0, 2);
    EXPECT_NEAR(data.expected.lse[0], 1.0986, 1e-4);
    expect_conformance(data, splits_of(32), 1);
  }
}

TEST_P(Conformance, EdgePaddingRowsAreZero) {
  const Case data = make_case({.kv_lens = {3, 3, 3, 0}, .key = counting});
  expect_token(data, 2, 2);
  expect_token(data, 3, 0);
  EXPECT_EQ(data.expected.lse.back(), -INFINITY);
  expect_conformance(data);
}

TEST_P(Conformance, EdgeNanPastTheLastTokenIsNotRead) {
  for (const mla_kv_format format : kWholeNumberFormats) {
    const Case data = make_case({.geometry = geometry_of(format, 4), .kv_lens = {13}, .key = counting});
    expect_token(data, 0, 7);
    expect_conformance(data, {}, 2);
  }
}

TEST_P(Conformance, EdgeEachDraftRowHasItsOwnWindow) {
  mla_geometry geometry = default_geometry();
  geometry.window = 512;
  const Case data =
      make_case({.geometry = geometry, .kv_lens = {520}, .q_lens = {8}, .key = [](int, int position, int) {
                   return position == 1 ? 512.0F : 0.0F;
                 }});
  for (int token = 0; token < 8; ++token) expect_token(data, token, token == 0 ? 1 : 0);
  expect_conformance(data, {}, 2);
}

TEST_P(Conformance, EdgeScratchHoldsEveryDraftRow) {
  for (const mla_kv_format format : formats()) {
    const Case data =
        make_case({.geometry = geometry_of(format),
                   .kv_lens = {200, 200},
                   .q_lens = {8, 8},
                   .key = [](int sequence, int, int) { return static_cast<float>(sequence + 1); }});
    expect_token(data, 7, 1);
    expect_token(data, 8, 2);
    for (const int merge : {0, 1}) {
      ParamValues pinned = splits_of(4);
      pinned["merge"] = merge;
      expect_conformance(data, pinned, 1);
    }
  }
}

TEST_P(Conformance, LogSumExpIsInBaseE) {
  const Case data = make_case({.kv_lens = {1024}, .key = ones});
  EXPECT_NEAR(data.expected.lse[0], 6.9315, 1e-4);
  expect_conformance(data);
}

TEST_P(Conformance, HugeLongSumKeepsItsPrecision) {
  expect_conformance(one_shared_page(native_fp8(), 16, 1, 131072), splits_of(1), 1);
}

TEST_P(Conformance, HugeBatchExceedsASixteenBitGridAxis) {
  if (emulated()) GTEST_SKIP() << "too large for the emulator";
  expect_conformance(one_shared_page(MLA_KV_BF16, 1, 65536, 2), {}, 1);
}

// The cache's base is moved down so that the one real page has a high number. An offset that wraps around
// lands on no memory.
TEST_P(Conformance, HugeOffsetsExceedThirtyTwoBits) {
  for (const auto& [page, kv_len] : {std::pair(29128, 1), {58255, 1}, {116509, 1}, {116509, 64}}) {
    Case data = one_shared_page(MLA_KV_BF16, 16, 1, kv_len);
    const int64_t pages_below = page - std::exchange(data.block_table[0], page);
    expect_conformance(data, {}, 1, [&](mla_tensors& tensors) { move_down(tensors.k, pages_below); });
  }
}

TEST_P(Conformance, EveryFp8CodeDecodes) {
  for (const mla_kv_format format : formats()) {
    if (format_of(format).key_bits != 8) continue;
    for (int code = 0; code < 256; code += 64) {
      Case data =
          make_case({.geometry = geometry_of(format, 1, 1), .kv_lens = std::vector(64, 1), .key = ones});
      for (int sequence = 0; sequence < 64; ++sequence) {
        std::fill_n(data.k.codes.begin() + int64_t{data.block_table[sequence]} * 576, 576, code + sequence);
      }
      for_each_result(data, {}, [&](const Kernel&, const Candidate&, const Observed& observed) {
        for (size_t sequence = 0; sequence < 64; ++sequence) {
          const auto byte = static_cast<uint8_t>(code + sequence);
          const float want = decode_value(format, &byte, nullptr, 0);
          const float got = Bf16::decode(observed.out[sequence * 512]);
          EXPECT_TRUE(got == want || (std::isnan(got) && std::isnan(want))) << int{byte} << " gave " << got;
        }
      });
    }
  }
}

TEST_P(Conformance, RepeatsGiveTheSameBitsAtEverySplitCount) {
  const Case data = make_case(random_values(geometry_of(native_fp8()), {2100}, 3));
  for (const int splits : {1, 2, 3, 5, 7, 16, 33, 100, 128}) expect_repeatable(data, splits_of(splits));
}

// 128 splits of four row tiles cannot all have an SM at once, so the first must give up their slices.
TEST_P(Conformance, MergeSurvivesSplitsThatCannotAllRunAtOnce) {
  ParamValues pinned = splits_of(128);
  pinned.insert({{"rows", 16}, {"merge", 1}, {"ctas_per_sm", 8}});
  expect_conformance(make_case(random_values(geometry_of(MLA_KV_FP8, 64, 64), {2100}, 4)), pinned, 1);
}

TEST_P(Conformance, RowsOfQMayHaveAnySize) {
  for (const mla_kv_format format : formats()) {
    if (format == MLA_KV_FP16) continue;  // whose Q cannot be this large
    for (const int exponent : {-60, 60}) {
      CaseSpec spec = random_values(geometry_of(format), {150}, 5);
      spec.query = [=](int64_t index) {
        return std::ldexp(normal_at(6, index), exponent - static_cast<int>(index / 576 % 2) * 40);
      };
      spec.sm_scale = std::ldexp(0.05F, -exponent);
      expect_conformance(make_case(spec), {}, 1);
    }
  }
}

TEST_P(Conformance, ScoresMayRiseAlongTheSequence) {
  for (const auto& [format, heads] :
       {std::pair(MLA_KV_FP16, 16), {MLA_KV_FP16, 64}, {MLA_KV_BF16, 64}, {MLA_KV_FP8, 64}}) {
    CaseSpec spec = random_values(geometry_of(format, 64, heads), {700}, 7);
    spec.sm_scale = 1;
    spec.query = [](int64_t index) {
      return index % 576 == 575 ? std::ldexp(1.0F, static_cast<int>(index / 576 % 7) - 1) : 0.0F;
    };
    spec.key = [](int, int position, int column) {
      return column == 575 ? static_cast<float>(position) / 100 : normal_at(position, column);
    };
    expect_conformance(make_case(spec), splits_of(2), 1);
  }
}

// The last head's rising scores share their threads with those of a head whose Q is NaN.
TEST_P(Conformance, NanInOneRowOfQLeavesTheOthers) {
  for (const int heads : {16, 64}) {
    CaseSpec spec = random_values(geometry_of(MLA_KV_FP8, 64, heads), {700}, 13);
    spec.sm_scale = 1;
    spec.query = [=](int64_t index) { return index == heads * 576 - 1 ? 16.0F : 0.0F; };
    spec.key = [](int, int position, int column) {
      return column == 575 ? static_cast<float>(position) / 100 : normal_at(position, column);
    };
    Case data = make_case(spec);
    constexpr uint16_t kNan = 0x7FC0;
    std::fill_n(data.q.begin() + static_cast<ptrdiff_t>(heads - 9) * 576, 8 * 576, kNan);
    for_each_result(data, splits_of(1), [&](const Kernel&, const Candidate&, const Observed& observed) {
      EXPECT_NEAR(observed.lse.back(), data.expected.lse.back(), 0.3);
      EXPECT_LT(observed.out.back() & 0x7FFF, 0x7F80) << "the output is not finite";
    });
  }
}

// With a lane for each sequence the default takes 16 rows, until one sequence needs a second lane.
TEST_P(Conformance, RowsAdaptToTheLengths) {
  if (GetParam() != MLA_BACKEND_CUDA) GTEST_SKIP() << "only CUDA's kernels have several widths";
  for (const mla_kv_format format : formats()) {
    for (const auto& [heads, longest] : {std::pair(24, 130), {24, 700}, {56, 130}, {56, 700}}) {
      std::vector<int32_t> kv_lens(std::max(device().info().units / ceil_div(heads, 16), 2), 5);
      kv_lens.front() = 0;
      kv_lens.back() = longest;
      expect_conformance(make_case(random_values(geometry_of(format, 16, heads), kv_lens, 9)), {}, 1);
    }
  }
}

// Two CTAs of 64 rows share their copies, until a sequence has rows for only one of them.
TEST_P(Conformance, EdgePairsOfCtasMayPartWays) {
  if (GetParam() != MLA_BACKEND_CUDA) GTEST_SKIP() << "only CUDA's kernels have clusters";
  for (const auto& [format, page_size] : {std::pair(MLA_KV_BF16, 64), {MLA_KV_FP8, 16}, {MLA_KV_MXFP4, 8}}) {
    CaseSpec spec = random_values(geometry_of(format, page_size, 64), {200, 70, 0, 130, 260}, 10);
    spec.q_lens = {2, 1, 2, 0, 2};
    expect_conformance(make_case(spec), {{"rows", 64}, {"loader", 2}}, 1);
  }
}

TEST_P(Conformance, PairsOfCtasServeSeveralSequences) {
  if (GetParam() != MLA_BACKEND_CUDA) GTEST_SKIP() << "only CUDA's kernels have clusters";
  for (const mla_kv_format format : formats()) {
    Random random(11);
    CaseSpec spec = random_values(geometry_of(format, 64, 64), {}, 11);
    // Among so many rows, rounding Q alone would fail one at precision `fast`.
    spec.query = normal_in_quarters(11);
    for (int batch = 2 * device().info().units; batch > 0; --batch) {
      spec.kv_lens.push_back(random.log_uniform(1, 400));
      spec.q_lens.push_back(batch % 5 == 0 ? random.below(2) : 2);
    }
    expect_conformance(make_case(spec), {{"loader", 2}}, 1);
  }
}

// A stage that is released before it has been read gives an error of about one token, which only the bits
// show.
TEST_P(Conformance, RepeatsGiveTheSameBitsWhileTheRingTurns) {
  if (!is_real_gpu()) GTEST_SKIP() << "needs copies that run beside the warps";
  for (const mla_kv_format format : formats()) {
    for (const int heads : {16, 128})
      expect_repeatable(make_case(random_values(geometry_of(format, 64, heads), {2100}, 12)), splits_of(2));
  }
}

// With more sequences than SMs, each CTA replaces its Q while other warps finish the sequence before.
// Each width is a test of its own, so that a sanitizer's work can be shared among processes.
class CtasServeSeveral : public OnEveryBackend {
 protected:
  void expect_conformance_at(int most_queries, bool cut) const {
    for (const mla_kv_format format : formats()) {
      Random random(most_queries);
      CaseSpec spec = random_values(geometry_of(format), {}, 8);
      for (int batch = is_real_gpu() ? 280 : 4; batch > 0; --batch) {
        spec.kv_lens.push_back(random.below(8) == 0 ? 0 : random.log_uniform(1, 200));
        spec.q_lens.push_back(batch == 1 ? most_queries : random.below(most_queries + 1));
      }
      if (cut) spec.kv_lens.back() = is_real_gpu() ? 3000 : 300;  // Now the plan has to cut sequences.
      expect_conformance(make_case(spec), {}, 1);
    }
  }
};

TEST_P(CtasServeSeveral, WholeSequencesOf16Rows) { expect_conformance_at(1, false); }
TEST_P(CtasServeSeveral, WholeSequencesOf32Rows) { expect_conformance_at(2, false); }
TEST_P(CtasServeSeveral, WholeSequencesOf64Rows) { expect_conformance_at(4, false); }
TEST_P(CtasServeSeveral, CutSequencesOf16Rows) { expect_conformance_at(1, true); }
TEST_P(CtasServeSeveral, CutSequencesOf32Rows) { expect_conformance_at(2, true); }
TEST_P(CtasServeSeveral, CutSequencesOf64Rows) { expect_conformance_at(4, true); }

TEST_P(Conformance, RandomProblems) {
  const int count = emulated() ? 10 : is_real_gpu() ? 100 : 30;
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const auto one_of = [&](std::vector<int> values) {
      return values[random.below(static_cast<int32_t>(values.size()))];
    };
    mla_geometry geometry =
        geometry_of(formats()[seed % formats().size()], one_of({1, 3, 8, 16, 48, 64, 64, 256}),
                    one_of({1, 5, 16, 20, 40, 64}));
    if (random.below(4) == 0) std::tie(geometry.qk_dim, geometry.v_dim) = std::pair(288, 256);
    if (random.below(4) == 0) geometry.window = one_of({1, 20, 129});
    if (random.below(4) == 0) geometry.soft_cap = static_cast<float>(one_of({2, 50}));
    if (format_of(geometry.kv_format).key_bits == 8)
      geometry.q_dtype = one_of({MLA_DTYPE_BF16, MLA_DTYPE_FP16});
    CaseSpec spec = random_values(geometry, {}, seed);
    spec.sm_scale = static_cast<float>(one_of({42, 135})) / 1000;
    const int most_queries = one_of({1, 1, 3, 8});
    for (int batch = 1 + random.below(5); batch > 0; --batch) {
      spec.kv_lens.push_back(random.below(3) == 0 ? one_of({0, 1, 63, 64, 65, 128})
                                                  : random.log_uniform(2, 700));
      spec.q_lens.push_back(batch == 1 ? most_queries : random.below(most_queries + 1));
    }
    expect_conformance(make_case(spec), {}, emulated() ? 1 : SIZE_MAX);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Conformance, every_backend(), backend_name);
INSTANTIATE_TEST_SUITE_P(Backends, CtasServeSeveral, every_backend(), backend_name);

}  // namespace
}  // namespace mla::test
