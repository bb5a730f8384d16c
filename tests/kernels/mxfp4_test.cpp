// mxfp4's scales, which kernels split between a token and its blocks, and its weights at precision `fast`.
#include "support/conformance.hpp"

namespace mla::test {
namespace {

class Mxfp4Scales : public OnEveryBackend {
 protected:
  static mla_geometry with_dims(int qk_dim, int page_size) {
    mla_geometry geometry = geometry_of(MLA_KV_MXFP4, page_size);
    geometry.qk_dim = qk_dim;
    geometry.v_dim = qk_dim / 256 * 256;
    return geometry;
  }

  // For a Q that fp8 holds.
  static const Gate& gate_of(const Kernel& kernel) {
    return kernel.precision() == MLA_PRECISION_EXACT ? kExactGate : kFastCoarseGate;
  }

  void expect_close(const Case& data, const ParamValues& pinned) const {
    for_each_result(data, pinned, [&](const Kernel& kernel, const Candidate&, const Observed& observed) {
      EXPECT_EQ(judge(data.geometry, observed, data.expected, gate_of(kernel)).fault, "");
    });
  }
};

// A sequence's output is its one token, whose blocks are up to 2^24 apart.
TEST_P(Mxfp4Scales, EveryCodeDecodesInEveryBlock) {
  constexpr std::array kMagnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  for (const int qk_dim : {576, 288}) {
    const Case data = make_case({.geometry = with_dims(qk_dim, 1),
                                 .kv_lens = std::vector(16, 1),
                                 .key = [&](int sequence, int, int column) {
                                   const int code = (column + column / 32 + sequence) % 16;
                                   return std::ldexp(kMagnitudes.at(code % 8) * (code < 8 ? 1.0F : -1.0F),
                                                     8 * sequence - 50 - (column / 32 * 7 + sequence) % 25);
                                 }});
    const Observed wanted = rounded(data.expected);
    for_each_result(data, {}, [&](const Kernel&, const Candidate&, const Observed& observed) {
      for (size_t i = 0; i < wanted.out.size(); ++i)
        ASSERT_EQ(Bf16::decode(observed.out[i]), Bf16::decode(wanted.out[i])) << "value " << i;
    });
  }
}

// Unsplit, the longest sequence's seven tiles go round a CTA's rings.
TEST_P(Mxfp4Scales, EdgeTokensAndBlocksDifferInSize) {
  for (const auto& [qk_dim, page_size] : {std::pair(576, 64), {576, 3}, {288, 16}}) {
    for (const int exponent : {-40, 40}) {
      const Case data =
          make_case({.geometry = with_dims(qk_dim, page_size),
                     .kv_lens = {400, 2, 70, 0, 190},
                     .sm_scale = std::ldexp(0.05F, -exponent),
                     .query = normal_in_quarters(3),
                     .key = [=](int sequence, int position, int column) {
                       return std::ldexp(normal_at(sequence * 400 + position, column),
                                         exponent - position * 5 % 7 - (column / 32 + position) % 4);
                     }});
      expect_close(data, splits_of(exponent < 0 ? 1 : 3));
    }
  }
}

// On a GPU only the kernels that round Q take it, since fp16 cannot hold the decoded values.
TEST_P(Mxfp4Scales, TheQueryMayBeFp16) {
  const bool hopper = GetParam() == MLA_BACKEND_CUDA && device().info().arch == 90;
  if (!hopper && GetParam() != MLA_BACKEND_CPU) GTEST_SKIP() << "no kernel of this GPU takes it";
  for (const auto& [qk_dim, splits] : {std::pair(576, 1), {576, 3}, {288, 3}}) {
    CaseSpec spec = random_values(with_dims(qk_dim, 16), {200, 0, 7}, 6);
    spec.geometry.q_dtype = MLA_DTYPE_FP16;
    spec.geometry.precision = MLA_PRECISION_FAST;
    spec.query = normal_in_quarters(6);
    const Case data = make_case(spec);
    const Operands operands(device(), data);
    const std::vector<Offer> all = offers(operands, splits_of(splits), 1);
    ASSERT_FALSE(all.empty());
    for (const Offer& offer : all) {
      SCOPED_TRACE(offer.candidate.text());
      const Execution execution(offer.kernel, offer.candidate.params, operands);
      execution.plan();
      execution.run();
      EXPECT_EQ(judge(data.geometry, execution.observe(), data.expected, gate_of(offer.kernel)).fault, "");
    }
  }
}

// Every head's scores rise or fall by up to 4 a tile, so most weights are far below the largest.
TEST_P(Mxfp4Scales, ScoresMayDriftAlongTheSequence) {
  constexpr int kDriftColumns = 32;
  CaseSpec spec = random_values(geometry_of(MLA_KV_MXFP4), {emulated() ? 300 : 2000}, 4);
  spec.sm_scale = 1;
  spec.query = [](int64_t index) {
    const int64_t head = index / 576;
    return index % 576 < 576 - kDriftColumns
               ? 0
               : std::ldexp(head % 2 == 0 ? 1.0F : -1.0F, -static_cast<int>(head / 2));
  };
  spec.key = [](int, int position, int column) {
    if (column < 576 - kDriftColumns) return normal_at(position, column);
    return column % kDriftColumns < position / 64 ? 4.0F : 0.0F;
  };
  for (const int splits : {1, 5}) expect_close(make_case(spec), splits_of(splits));
}

// One page of values with one sign, so that a sum only grows. The fp8 tensor cores alone would stall.
TEST_P(Mxfp4Scales, HugeLongSumKeepsItsPrecision) {
  if (emulated()) GTEST_SKIP() << "too large for the emulator";
  expect_conformance(shared_page_of_ones(geometry_of(MLA_KV_MXFP4), 1, 131072), splits_of(1), 1);
}

TEST_P(Mxfp4Scales, ANanSpoilsOnlyItsSequence) {
  CaseSpec spec = random_values(geometry_of(MLA_KV_MXFP4), {100, 100}, 5);
  spec.query = normal_in_quarters(3);
  spec.key = [](int sequence, int position, int column) {
    return sequence == 0 && position == 70 && column == 40 ? NAN : normal_at(position, column);
  };
  const Case data = make_case(spec);
  for_each_result(data, splits_of(1), [&](const Kernel&, const Candidate&, const Observed& observed) {
    EXPECT_TRUE(std::isnan(Bf16::decode(observed.out[40])));
    EXPECT_NEAR(observed.lse.back(), data.expected.lse.back(), 0.06);
  });
}

INSTANTIATE_TEST_SUITE_P(Backends, Mxfp4Scales, every_backend(), backend_name);

}  // namespace
}  // namespace mla::test
