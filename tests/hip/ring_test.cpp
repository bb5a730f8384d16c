// Every form of gfx950's rings, in both families. The conformance suite meets only those that suit its cases.
#include "dispatch/router.hpp"
#include "support/generated_conformance.hpp"
#include "support/problem_text.hpp"

namespace mla::test {
namespace {

using RowsAndStages = std::pair<int, int>;
const std::vector<RowsAndStages> kRings{{16, 2}, {16, 4}, {32, 4}, {64, 2}, {128, 4}};

RowsAndStages form_of(const Candidate& candidate) {
  return {candidate.params.at("rows"), candidate.params.at("stages")};
}

class HipRings : public OnGeneratedData {
 protected:
  void SetUp() override {
    OnGeneratedData::SetUp();
    if (IsSkipped()) return;
    if (const auto reason = kernel("splitk_gfx950").unavailable(device().info())) GTEST_SKIP() << *reason;
  }

  static const Kernel& kernel(const std::string& name) { return *find_kernel(built_in_kernels(), name); }

  Kernel::Proposal proposal(const std::string& name, const mla_geometry& geometry,
                            const ParamValues& pinned = {}) const {
    const mla_step step{.batch = 4, .q_len = 1, .kv_capacity = 4096, .max_kv_len = 4096};
    return kernel(name).propose({device().info(), geometry, step}, pinned, false);
  }

  void expect_right(const std::string& family, RowsAndStages form, Case data, int splits) const {
    data.geometry.precision = MLA_PRECISION_FAST;
    const Operands operands(device(), data);
    ParamValues pinned = splits_of(splits);
    pinned.insert({{"rows", form.first}, {"stages", form.second}, {"ctas_per_sm", 1}});
    for (const bool fast : {false, true}) {
      if (fast && data.geometry.kv_format != MLA_KV_FP8) continue;
      const Kernel& chosen = kernel(family + (fast ? "_gfx950_fast" : "_gfx950"));
      const Candidate candidate = chosen.propose(operands.config(), pinned, false).candidates.at(0);
      const Execution execution(chosen, candidate.params, operands);
      execution.plan();
      execution.poison();
      execution.run();
      EXPECT_EQ(
          judge(data.geometry, execution.observe(), data.expected, fast ? kFastNormalGate : kExactGate).fault,
          "")
          << candidate.text() << " on " << geometry_text(data.geometry);
    }
  }
};

// fp8 holds such a Q exactly once its largest value is mapped to 224, so `fast` has nothing to round.
float coarse_query(int64_t index) {
  return index % 8 == 0 ? 1.75F : std::clamp(std::round(4 * normal_at(7, index)), -7.0F, 7.0F) / 4;
}

INSTANTIATE_TEST_SUITE_P(, HipRings, testing::Values(MLA_BACKEND_HIP), backend_name);

// Up to seven tiles, so that every stage is refilled, and a ring also ends before it is full.
TEST_P(HipRings, EachFormGoesRoundOnPagesOfOneToken) {
  for (const mla_kv_format format : {MLA_KV_BF16, MLA_KV_FP8, MLA_KV_MXFP4}) {
    const int tile = format == MLA_KV_BF16 ? 32 : 64;
    for (const RowsAndStages& form : kRings) {
      CaseSpec spec = random_values(geometry_of(format, 1, form.first), {6 * tile + 1, 0, 1, tile + 5}, 2);
      expect_right("splitk", form, make_case(spec), 1);
    }
  }
}

TEST_P(HipRings, EachFormTakesMasksNarrowerHeadsAndRowsThatEndWithinATile) {
  for (const mla_kv_format format : {MLA_KV_BF16, MLA_KV_FP8, MLA_KV_MXFP4}) {
    for (const RowsAndStages& form : kRings) {
      mla_geometry geometry = geometry_of(format, 3, form.first / 2 - 1);
      geometry.qk_dim = format == MLA_KV_FP8 ? 544 : 512;
      geometry.v_dim = format == MLA_KV_FP8 ? 480 : 416;
      geometry.window = 140;
      geometry.soft_cap = 5;
      CaseSpec spec = random_values(geometry, {200, 9, 40}, 3);
      spec.q_lens = {3, 1, 0};
      expect_right("persistent", form, make_case(spec), 3);
    }
  }
}

TEST_P(HipRings, EachFormTakesAnFp8QueryAndSinks) {
  for (const char* format : {"bf16", "fp8"}) {
    for (const auto& [rows, stages] : kRings) {
      const Problem problem = problem_of(
          fmt::format("kv_format={} q_dtype=fp8 sinks=true chunk=96 q_len=2 heads={}", format, rows / 2),
          {150, 2});
      ParamValues pinned = splits_of(2);
      pinned.insert({{"rows", rows}, {"stages", stages}});
      EXPECT_TRUE(run_all(problem, pinned).contains("persistent")) << problem.text();
    }
  }
}

// The gate of `fast` is wide enough to hide a fault in a few columns.
TEST_P(HipRings, TheWideFp8ProductLosesNothingOfAQThatFp8Holds) {
  CaseSpec spec = random_values(geometry_of(MLA_KV_FP8, 16, 64), {130}, 4);
  spec.geometry.precision = MLA_PRECISION_FAST;
  spec.query = coarse_query;
  const Case data = make_case(spec);
  const Operands operands(device(), data);
  const Kernel& fast = kernel("splitk_gfx950_fast");
  for (const auto& [rows, stages] : kRings) {
    const auto offered =
        fast.propose(operands.config(), {{"rows", rows}, {"stages", stages}}, false).candidates;
    const Execution execution(fast, offered.at(0).params, operands);
    execution.plan();
    execution.run();
    EXPECT_EQ(judge(data.geometry, execution.observe(), data.expected, kExactGate).fault, "")
        << offered[0].text();
  }
}

TEST_P(HipRings, TheFormsThatSuitALayerAreOfferedAfterTheDefault) {
  for (const std::string name : {"splitk_gfx950", "persistent_gfx950"}) {
    for (const auto& [heads, wanted] :
         std::map<int, std::set<RowsAndStages>>{{16, {{16, 1}, {16, 2}, {16, 4}}},
                                                {40, {{16, 1}, {32, 4}, {64, 2}}},
                                                {128, {{16, 1}, {64, 2}, {128, 4}}}}) {
      const std::vector<Candidate> offered = proposal(name, geometry_of(MLA_KV_FP8, 1, heads)).candidates;
      std::set<RowsAndStages> forms;
      std::ranges::transform(offered, std::inserter(forms, forms.end()), form_of);
      EXPECT_EQ(forms, wanted) << name << ", " << heads << " heads";
      EXPECT_EQ(form_of(offered.at(0)), RowsAndStages(16, 1));
    }
  }
  for (const bool invariant : {false, true}) {
    const Router router({.info = device().info()}, geometry_of(MLA_KV_BF16, 1, 128),
                        {.batch_invariant = invariant});
    const auto choice = router.choose({.batch = 4, .q_len = 1, .kv_capacity = 4096});
    const std::span<const mla_param> params = choice.kernel->params();
    EXPECT_STREQ(params.back().name, "stages");
    EXPECT_EQ(choice.config.params[params.size() - 1], 1);
  }
}

TEST_P(HipRings, AFormThatDoesNotExistIsRefusedWithThoseThatDo) {
  const mla_geometry latent = geometry_of(MLA_KV_BF16);
  for (const auto& [geometry, pinned] : std::vector<std::pair<mla_geometry, ParamValues>>{
           {latent, {{"rows", 48}}},
           {latent, {{"stages", 3}}},
           {latent, {{"rows", 128}, {"stages", 1}}},
           {geometry_of(MLA_KV_FP16), {{"stages", 2}}},
           {gqa_geometry(MLA_KV_BF16, 32, 2, 512), {{"stages", 2}}}}) {
    const Kernel::Proposal refused = proposal("persistent_gfx950", geometry, pinned);
    EXPECT_TRUE(refused.candidates.empty());
    EXPECT_NE(refused.refusal.find("16, 32 or 128 in 4"), std::string::npos) << refused.refusal;
  }
}

}  // namespace
}  // namespace mla::test
