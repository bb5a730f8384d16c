// The reference's masks, and whether generated data exposes each feature's usual mistake.
#include <gtest/gtest.h>

#include <numbers>

#include "base/files.hpp"
#include "harness/inputs/generated_call.hpp"
#include "harness/verify/sight.hpp"
#include "support/cases.hpp"
#include "support/problem_text.hpp"
#include "support/temporary_folder.hpp"

namespace mla::test {
namespace {

using Mistake = std::function<void(mla_geometry&, ReferenceSequence&)>;

// Of a kernel that is the reference but for the mistake.
double error_of(const Problem& problem, const Mistake& mistake) {
  mla_geometry geometry = problem.geometry;
  ReferenceSequence sequence = reference_sequences(problem, 3, 0, problem.kv_len, QueryKind::kNormal).front();
  mistake(geometry, sequence);
  Expected mistaken;
  attend_in_fp64(geometry, static_cast<float>(problem.sm_scale), sequence, mistaken);
  return judge(problem.geometry, rounded(mistaken), expected_of(problem, 3, {0}, QueryKind::kNormal),
               kExactGate)
      .rel_error;
}

void expect_exposed(const Problem& problem, const Mistake& mistake) {
  EXPECT_LT(error_of(problem, [](mla_geometry&, ReferenceSequence&) {}), kExactGate.rel_error)
      << problem.text();
  EXPECT_GT(error_of(problem, mistake), 3 * kExactGate.rel_error) << problem.text();
}

TEST(Masks, TheKernelsAndTheReferenceAgreeOnRandomOnes) {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    mla_geometry geometry = default_geometry();
    geometry.non_causal = random.below(4) == 0 ? 1 : 0;
    geometry.window = geometry.non_causal == 0 ? random.below(2) * random.below(20) : 0;
    geometry.chunk = geometry.non_causal == 0 ? random.below(2) * random.below(20) : 0;
    geometry.cp_size = 1 + random.below(4);
    geometry.cp_rank = random.below(geometry.cp_size);
    geometry.cp_interleave = 1 + random.below(5);
    const RankShare share = RankShare::of(geometry);
    const int global_len = random.below(60);
    const ReferenceSequence sequence{
        .kv_len = share.held(global_len), .q_len = 1 + random.below(16), .global_len = global_len};
    ASSERT_EQ(share.held(share.usual_global_len(sequence.kv_len)), sequence.kv_len) << round;
    const Mask mask = Mask::of(geometry, sequence.kv_len, global_len, sequence.q_len);
    const Sight sight(geometry, sequence);
    ASSERT_EQ(mask.of_any().begin, sight.first_position()) << round;
    for (int query = 0; query < sequence.q_len; ++query) {
      for (int position = 0; position <= sequence.kv_len; ++position)
        ASSERT_EQ(mask.of_query(query).holds(position), sight.times_seen(query, 0, position) == 1) << round;
    }
  }
}

TEST(UsualMistakes, AChunkBorderThatIsOffByOne) {
  for (const int kv_len : {8192 + 3000, 8192 + 2}) {
    for (const int chunk : {8191, 8193}) {
      expect_exposed(problem_of(kSmallGqa + "chunk=8192 q_len=4", {kv_len}),
                     [=](mla_geometry& geometry, ReferenceSequence& sequence) {
                       geometry.chunk = chunk;
                       if (kv_len - 4 < 8192) return;
                       // No query sees the token before the border, so a device holds NaN there.
                       sequence.read = [read = sequence.read](Side side, int position, int head,
                                                              double* row) {
                         position < 8192 ? void(std::fill_n(row, 64, 1e9)) : read(side, position, head, row);
                       };
                     });
    }
  }
}

TEST(UsualMistakes, ACausalMaskFromLocalLengthsOrWhereThereIsNone) {
  const Mistake plain = [](mla_geometry& geometry, ReferenceSequence& sequence) {
    geometry.cp_size = geometry.non_causal = 0;
    sequence.global_len.reset();
  };
  for (const int kv_len : {4095, 4096, 4097}) {
    expect_exposed(problem_of(kSmallMla + "cp_size=4 cp_rank=2 q_len=3", {kv_len}), plain);
    expect_exposed(problem_of(kSmallGqa + "causal=false q_len=2", {kv_len}), plain);
  }
}

TEST(UsualMistakes, ASinkForEachOfTwoSplits) {
  expect_exposed(problem_of(kSmallGqa + "sinks=true", {4096}),
                 [](mla_geometry&, ReferenceSequence& sequence) {
                   for (float& sink : sequence.sinks) sink += std::numbers::ln2_v<float>;
                 });
}

TEST(UsualMistakes, TheFirstListForEveryKvHeadOrABlockLeftOut) {
  const Problem problem = problem_of(kSmallGqa + "index_block=128 topk=2048 index_lists=2", {32768});
  expect_exposed(problem, [](mla_geometry& geometry, ReferenceSequence&) { geometry.index_lists = 1; });
  for (const size_t place : {16, 23, 31})
    expect_exposed(problem,
                   [=](mla_geometry&, ReferenceSequence& sequence) { sequence.blocks.blocks[place] = -1; });
}

using SavedCases = InTemporaryFolder;

TEST_F(SavedCases, OfEachVariantAreReadAsTheyWereWritten) {
  for (const char* fields :
       {"chunk=20 cp_size=2 cp_rank=1 cp_interleave=4",
        "causal=false kv_format=fp8 q_dtype=fp8 head_scales=true", "index_block=8 topk=16 index_lists=2"}) {
    const Problem problem = problem_of(kSmallGqa + "q_len=2 " + fields, {45, 7});
    replace_file(folder_ / "case.safetensors", case_file_of({problem, 3, {0}}));
    const Case data = read_case(folder_ / "case.safetensors");
    EXPECT_EQ(geometry_text(data.geometry), geometry_text(problem.geometry));
    EXPECT_EQ(judge(data.geometry, rounded(expected_of(data)), data.expected, kExactGate).fault, "")
        << fields;
  }
}

class Choices : public testing::Test {
 protected:
  // Of five keys on the pages 7 and 3, the best are 4 and 1, with which key 2 nearly ties.
  static std::string fault_of(const std::vector<int32_t>& positions, const std::vector<int32_t>& slots) {
    const mla_geometry geometry{
        .op = MLA_OP_INDEXER, .page_size = 4, .topk = static_cast<int32_t>(positions.size())};
    return judge(geometry, {.positions = positions, .slots = slots},
                 {.rankings = {{{-1, 2, 1.9995, 1.99, 3}, {7, 3}}}}, kExactGate)
        .fault;
  }
};

TEST_F(Choices, AreSetsInWhichTiesMaySwap) {
  EXPECT_EQ(fault_of({4, 1}, {12, 29}), "");
  EXPECT_EQ(fault_of({2, 4}, {30, 12}), "");
  EXPECT_EQ(fault_of({0, 1, 2, 3, 4, -1}, {28, 29, 30, 31, 12, -1}), "");
}

TEST_F(Choices, EachFaultIsNamed) {
  EXPECT_EQ(fault_of({3, 4}, {31, 12}),
            "checked token 0 left out key 1 of 5, whose logit is 2, for key 3 with 1.99");
  EXPECT_EQ(fault_of({4, 4}, {12, 12}), "checked token 0 chose key 4 twice");
  EXPECT_EQ(fault_of({4, 5}, {12, 13}), "checked token 0 chose key 5, and sees only the first 5");
  EXPECT_EQ(fault_of({4, -1}, {12, -1}), "checked token 0 has -1 at place 1, and must choose 2 keys");
  EXPECT_EQ(fault_of({4, 1}, {4, 29}), "checked token 0 gave key 4 the slot 4, not 12");
  EXPECT_NE(fault_of({0, 1, 2, 3, 4, -1}, {28, 29, 30, 31, 12, 0}), "");
}

TEST(GeneratedKeys, TheFirstAndTheNewestAreAmongTheBest) {
  for (const int q_len : {1, 2, 4}) {
    const Problem problem = problem_of(kIndexer + fmt::format("heads=64 topk=512 q_len={}", q_len), {16384});
    for (const Ranking& ranking : expected_of(problem, 3, {0}, QueryKind::kNormal).rankings) {
      for (const double planted : {ranking.logits.front(), ranking.logits.back()})
        EXPECT_LT(std::ranges::count_if(ranking.logits, [=](double logit) { return logit > planted; }), 512)
            << q_len;
    }
  }
}

}  // namespace
}  // namespace mla::test
