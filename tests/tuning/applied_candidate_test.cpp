#include "tuning/applied_candidate.hpp"

#include <gtest/gtest.h>

#include "kernels/catalog.hpp"
#include "kernels/common/segment.hpp"

namespace mla {
namespace {

constexpr mla_device_info kSixThreads{.backend = MLA_BACKEND_CPU, .units = 6};
constexpr mla_device_info kHopperCard{.backend = MLA_BACKEND_CUDA, .arch = 90, .units = 132};

mla_config bound_config(const Candidate& candidate, const Problem& problem) {
  mla_config config{.device = kSixThreads, .geometry = problem.geometry, .step = problem.step()};
  find_kernel(built_in_kernels(), candidate.kernel)->bind(candidate.params, config);
  return config;
}

TEST(AppliedCandidate, LimitsGiveWayToWhatRan) {
  const auto text = [](int ctas, const Problem& problem) {
    const Candidate candidate{"splitk_cpu", {{"ctas", ctas}, {"splits", 128}, {"tile", 32}}};
    return apply_candidate(candidate, problem, kSixThreads).text();
  };
  EXPECT_EQ(text(1, {.batch = 1, .kv_len = 1024}), "splitk_cpu tile=32, 1 split");
  EXPECT_EQ(text(6, {.batch = 2, .kv_len = 1024}), "splitk_cpu tile=32, 3 splits");
  EXPECT_EQ(text(0, {.batch = 2, .kv_len = 100}), "splitk_cpu tile=32, 4 splits");
  EXPECT_EQ(text(6, {.batch = 2, .kv_len = 1024, .each = {40, 1024}}), "splitk_cpu tile=32, 2-3 splits");
  EXPECT_EQ(text(6, {.batch = 1, .kv_len = 64, .kv_capacity = 4096}), "splitk_cpu tile=32, up to 6 splits");
}

// A kernel's workspace has a slot for each split, so it shows the count.
TEST(AppliedCandidate, EvenSplitsAreThoseThatTheKernelMakesRoomFor) {
  Problem problem{.batch = 2, .kv_len = 4096};
  problem.geometry = {
      .op = MLA_OP_GQA, .heads = 8, .kv_heads = 4, .qk_dim = 64, .v_dim = 64, .page_size = 16};
  for (const char* name : {"splitk_cpu", "verify_cpu"}) {
    const auto bytes = [&](int ctas, int splits) {
      const Candidate candidate{name, {{"ctas", ctas}, {"splits", splits}, {"tile", 32}}};
      return find_kernel(built_in_kernels(), name)
          ->workspace_size(bound_config(candidate, problem))
          .scratch_bytes;
    };
    const int splits =
        apply_candidate({name, {{"ctas", 24}, {"splits", 128}, {"tile", 32}}}, problem, kSixThreads).most;
    EXPECT_EQ(bytes(24, 128), bytes(0, splits)) << name;
    EXPECT_NE(bytes(24, 128), bytes(0, splits + 1)) << name;
  }
}

TEST(AppliedCandidate, BalancedSplitsAreThoseOfTheKernelsPlan) {
  const Candidate candidate{"persistent_cpu",
                            {{"ctas_per_sm", 2}, {"max_splits", 128}, {"min_chunk", 1}, {"tile", 32}}};
  const Kernel& kernel = *find_kernel(built_in_kernels(), candidate.kernel);
  for (const int batch : {1, 3, 7, 40}) {
    const Problem problem{.batch = batch, .kv_len = 3000, .ragged = true};
    const mla_config config = bound_config(candidate, problem);
    const std::vector<int32_t> lengths = problem.kv_lens();
    std::vector<Segment> plan(kernel.workspace_size(config).state_bytes / sizeof(Segment));
    mla_sequences sequences{};
    sequences.kv_lens = lengths.data();
    kernel.plan(config, sequences, {plan.data(), plan.size() * sizeof(Segment)}, nullptr);
    std::erase_if(plan, [](const Segment& segment) { return !segment.exists(); });
    const auto [fewest, most] = std::ranges::minmax(plan, {}, &Segment::splits);

    const AppliedCandidate applied = apply_candidate(candidate, problem, kSixThreads);
    EXPECT_EQ(std::pair(applied.fewest, applied.most), std::pair(fewest.splits, most.splits)) << batch;
    EXPECT_EQ(applied.settings.text(), "persistent_cpu ctas_per_sm=2 tile=32");
  }
}

TEST(AppliedCandidate, AGpusTrialsNeedNoGpu) {
  const auto text = [](int batch, int heads) {
    Problem problem{.batch = batch, .kv_len = 8192};
    problem.geometry.heads = heads;
    const ParamValues params{{"ctas", 132}, {"merge", 1}, {"rows", 16}, {"splits", 128}, {"tile", 64}};
    return apply_candidate({"splitk_sm90", params}, problem, kHopperCard).text();
  };
  EXPECT_EQ(text(32, 16), "splitk_sm90 merge=1 rows=16 tile=64, 4 splits");
  EXPECT_EQ(text(34, 16), "splitk_sm90 merge=1 rows=16 tile=64, 3 splits");
  EXPECT_EQ(text(32, 128), "splitk_sm90 rows=16, 1 split");
  EXPECT_EQ(
      apply_candidate({"persistent_sm90", {{"max_splits", 128}, {"min_chunk", 3}}}, {}, kHopperCard).text(),
      "persistent_sm90 min_chunk=3, balanced splits");
}

TEST(AppliedCandidate, APluginsParametersStayAsTheyAre) {
  const Candidate candidate{"splitk_mine", {{"ctas", 1}, {"splits", 128}}};
  EXPECT_EQ(apply_candidate(candidate, {}, kSixThreads).text(), candidate.text());
}

}  // namespace
}  // namespace mla
