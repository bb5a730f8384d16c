// Codecs, split counts and the baseline rules.
#include <gtest/gtest.h>

#include <cmath>

#include "base/random.hpp"
#include "kernels/catalog.hpp"
#include "kernels/common/divisor.hpp"
#include "kernels/common/split_counts.hpp"
#include "kernels/rules.hpp"
#include "spec/geometry.hpp"

namespace mla {
namespace {

TEST(Formats, TheTwoKindsOfFp8Differ) {
  EXPECT_EQ(Fp8::decode(0x38), 1);
  EXPECT_EQ(Fp8::decode(0x7E), 448);
  EXPECT_TRUE(std::isnan(Fp8::decode(0x7F)));
  EXPECT_EQ(bits_of(Fp8::decode(0x80)), bits_of(-0.0F));
  EXPECT_EQ(Fp8Fnuz::decode(0x38), 0.5);
  EXPECT_EQ(Fp8Fnuz::decode(0x7E), 224);
  EXPECT_EQ(Fp8Fnuz::decode(0x7F), 240);
  EXPECT_TRUE(std::isnan(Fp8Fnuz::decode(0x80)));
}

template <typename Codec>
void expect_nearest_even(uint32_t largest_code) {
  using Code = typename Codec::Code;
  for (uint32_t code = 0; code < largest_code; ++code) {
    const float low = Codec::decode(static_cast<Code>(code));
    const float middle = low + (Codec::decode(static_cast<Code>(code + 1)) - low) / 2;
    ASSERT_EQ(Codec::encode(low), code);
    ASSERT_EQ(Codec::encode(std::nextafter(middle, 0.0F)), code);
    ASSERT_EQ(Codec::encode(middle), code + code % 2);
    ASSERT_EQ(Codec::encode(std::nextafter(middle, INFINITY)), code + 1);
  }
  EXPECT_EQ(Codec::encode(INFINITY), largest_code);
  EXPECT_EQ(Codec::decode(Codec::encode(-1.5F)), -1.5F);
  EXPECT_TRUE(std::isnan(Codec::decode(Codec::encode(NAN))));
}

TEST(Formats, EncodersRoundToNearestEvenAndSaturate) {
  expect_nearest_even<Bf16>(0x7F7F);
  expect_nearest_even<Fp16>(0x7BFF);
  expect_nearest_even<Fp8>(0x7E);
  expect_nearest_even<Fp8Fnuz>(0x7F);
  EXPECT_EQ(Fp16::decode(0x7BFF), 65504);
}

TEST(Formats, Int4RoundsToNearestEvenAndSaturates) {
  for (const auto& [value, number] : {std::pair(0.5F, 0),
                                      {1.5F, 2},
                                      {2.5F, 2},
                                      {-0.5F, 0},
                                      {-1.5F, -2},
                                      {-6.51F, -7},
                                      {7.5F, 7},
                                      {INFINITY, 7},
                                      {-7.5F, -8},
                                      {-1e30F, -8},
                                      {NAN, 0}}) {
    EXPECT_EQ(Int4::decode_nibble(Int4::encode_nibble(value)), number) << value;
  }
  EXPECT_EQ(Int4::encode_pair(1, -2), 0xE1);
}

TEST(Divisor, AgreesWithDivision) {
  Random random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const int32_t value = random.log_uniform(1, MLA_MAX_KV_LEN);
    const int32_t multiple = random.below(INT32_MAX) / value * value;
    for (const int32_t dividend : {multiple, std::max(multiple - 1, 0), INT32_MAX}) {
      ASSERT_EQ(Divisor::of(value).quotient(dividend), dividend / value) << dividend << " / " << value;
    }
  }
}

TEST(SplitCount, GivesWayBeforeASecondWave) {
  const SplitCount count{4, 132};
  EXPECT_EQ(count.resolve(32, 1000), 4);
  EXPECT_EQ(count.resolve(34, 1000), 3);
  EXPECT_EQ(count.resolve(500, 1000), 1);
  EXPECT_EQ(count.resolve(1, 2), 2);
}

// An engine sizes its workspace once, at its largest capacity. Sizes need no device.
TEST(Workspace, NeverShrinksAsTheCapacityGrows) {
  mla_geometry grouped = default_geometry();
  grouped.op = MLA_OP_GQA;
  grouped.kv_heads = 4;
  grouped.qk_dim = grouped.v_dim = 128;
  int checked = 0;
  for (const Kernel& kernel : built_in_kernels()) {
    const int arch = kernel.backend() == MLA_BACKEND_HIP ? 942 : 90;
    for (const mla_geometry& geometry : {default_geometry(), grouped}) {
      mla_config config{.device = {kernel.backend(), 0, arch, 132, 232448, 50 << 20},
                        .geometry = geometry,
                        .step = {.batch = 40, .q_len = 2, .kv_capacity = 4096, .max_kv_len = 4096}};
      for (const Candidate& candidate : kernel.propose(config, {}, false).candidates) {
        kernel.bind(candidate.params, config);
        mla_workspace_size last{};
        for (int& capacity = config.step.kv_capacity = 2; capacity < 1 << 21; capacity += capacity / 16 + 1) {
          const mla_workspace_size size = kernel.workspace_size(config);
          ASSERT_TRUE(size.state_bytes >= last.state_bytes && size.scratch_bytes >= last.scratch_bytes)
              << candidate.text() << " at " << capacity;
          last = size;
        }
        ++checked;
      }
    }
  }
  EXPECT_GT(checked, 4);
}

TEST(Offers, HaveEvenSplitsForUnknownLengthsOnlyAtBatchOne) {
  const Kernel& kernel = *find_kernel(built_in_kernels(), "splitk_cpu");
  mla_config config{
      .device = {MLA_BACKEND_CPU, 0, 0, 8}, .geometry = default_geometry(), .step = {1, 1, 4096}};
  EXPECT_EQ(kernel.propose(config, {}, false).candidates.size(), 1);
  config.step.batch = 2;
  EXPECT_TRUE(kernel.propose(config, {}, false).refusal.starts_with("offers no candidate"));
  EXPECT_EQ(kernel.propose(config, {{"splits", 3}}, false).candidates.size(), 1);
  EXPECT_GT(kernel.propose(config, {}, true).candidates.size(), 1);
  config.step.max_kv_len = 4096;
  EXPECT_GT(kernel.propose(config, {}, false).candidates.size(), 1);
}

TEST(Rules, ChooseWhatEnginesDo) {
  const auto text = [](Rule rule, int batch, int kv_len) {
    const RuleChoice choice = apply_rule(rule, 132, batch, kv_len);
    return Candidate{choice.family, choice.pinned}.text();
  };
  EXPECT_EQ(text(Rule::kHybrid, 4, 8192), "bmm");
  EXPECT_EQ(text(Rule::kHybrid, 32, 1024), "splitk splits=8");
  EXPECT_EQ(text(Rule::kHybrid, 5, 128), "splitk splits=2");
  EXPECT_EQ(text(Rule::kHybrid, 512, 32), "splitk splits=1");
  EXPECT_EQ(text(Rule::kHybrid, 32, 8192), "persistent max_splits=4");
  EXPECT_EQ(text(Rule::kFixed32, 1, 1), "persistent max_splits=32");
  EXPECT_EQ(text(Rule::kVllm, 1, 5000), "splitk splits=16");
  EXPECT_EQ(text(Rule::kVllm, 1, 1 << 20), "splitk splits=128");
}

TEST(Rules, CountKvHeadsAndStopAtTheWindow) {
  const mla_geometry geometry{.op = MLA_OP_GQA, .heads = 32, .kv_heads = 4, .window = 1024};
  EXPECT_EQ(apply_rule(Rule::kHybrid, 132, 8, 8192, geometry).pinned.at("splits"), 8);
  EXPECT_EQ(apply_rule(Rule::kVllm, 132, 8, 8192, geometry).pinned.at("splits"), 2);
}

}  // namespace
}  // namespace mla
