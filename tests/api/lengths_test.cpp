// Lengths that change after the plan, steps without pages, and outputs with more rows than the step.
#include "fixture.hpp"

namespace mla::api_test {
namespace {

class Lengths : public OnBackend {
 protected:
  std::vector<Problem> problems() const {
    return {problem_of(fp8(), 3, 200, 2), gqa_problem(MLA_KV_BF16, 3, 200, 2)};
  }

  template <typename T>
  void overwrite(T* array, const std::vector<T>& values) const {
    device().synchronize();
    device().copy(array, values.data(), values.size() * sizeof(T));
  }

  // Each token of the outputs as a letter: 0 for zeros and -inf, - for unwritten, and x for anything else.
  std::string tokens_of(const Operands& operands) const {
    const Observed observed = operands.observe();
    const mla_geometry& geometry = operands.config().geometry;
    std::string letters;
    for (size_t row = 0; row < observed.lse.size(); row += geometry.heads) {
      const auto out =
          std::span(observed.out).subspan(row * geometry.v_dim, size_t{1} * geometry.heads * geometry.v_dim);
      const auto lse = std::span(observed.lse).subspan(row, geometry.heads);
      const auto is_all = [&](uint16_t code, uint32_t lse_bits) {
        return std::ranges::count(out, code) == std::ssize(out) &&
               std::ranges::count(lse, lse_bits, bits_of) == std::ssize(lse);
      };
      letters += is_all(0, bits_of(-INFINITY)) ? '0' : is_all(0xFFFF, 0xFFFFFFFF) ? '-' : 'x';
    }
    return observed.guards_intact ? letters : "it wrote outside its output";
  }
};
MLA_ON_EVERY_BACKEND(Lengths);

TEST_P(Lengths, KvIndptrMayChangeAfterThePlan) {
  for (Problem problem : problems()) {
    const int page = problem.geometry.page_size;
    problem.each = {page, 3 * page, 2 * page};
    problem.kv_len = 3 * page;
    const Operands operands = generated(device(), problem);
    const Expected expected = expected_for(problem);
    auto pages = download<int32_t>(operands.sequences().page_ids, 9);
    std::erase(pages, -1);
    int64_t* indptr = upload(std::vector<int64_t>(4));
    const mla_sequences sequences{
        .page_ids = upload(pages), .kv_indptr = indptr, .kv_indptr_type = MLA_INDEX_INT64};
    for (const Candidate& candidate : candidates_for(device(), problem)) {
      const auto attention = routed_to(candidate, device(), problem);
      const Workspace workspace(device(), attention.worst_workspace(problem.step()));
      overwrite(indptr, {0, 3, 3, 6});
      const auto plan = attention.plan(problem.step(), sequences, workspace.get(), stream());
      overwrite(indptr, {0, 1, 4, 6});
      operands.poison_outputs();
      plan.run(operands.tensors(), stream());
      EXPECT_EQ(fault_of(operands, expected), "") << candidate.text();
    }
  }
}

TEST_P(Lengths, EmptySequencesNeedNoPages) {
  const int32_t* zeros = upload(std::vector<int32_t>(4));
  for (const Problem& problem : problems()) {
    const Operands operands = generated(device(), problem);
    for (const Candidate& candidate : candidates_for(device(), problem)) {
      const auto attention = routed_to(candidate, device(), problem);
      const Workspace workspace(device(), attention.worst_workspace(problem.step()));
      for (const mla_sequences& empty :
           {mla_sequences{.kv_indptr = zeros}, mla_sequences{.kv_lens = zeros}}) {
        operands.poison_outputs();
        attention.plan(problem.step(), empty, workspace.get(), stream()).run(operands.tensors(), stream());
        EXPECT_EQ(tokens_of(operands), "000000") << candidate.text();
      }
    }
  }
}

TEST_P(Lengths, RowsPastTheLastSequenceAreClearedUpToTheStatedCount) {
  const int32_t* three_tokens = upload(std::vector<int32_t>{0, 1, 3, 3});
  for (const Problem& problem : problems()) {
    const Operands operands = generated(device(), problem);
    for (const Candidate& candidate : candidates_for(device(), problem)) {
      SCOPED_TRACE(candidate.text());
      const auto tokens_after = [&](int batch, const int32_t* qo_indptr, int rows) {
        const auto attention = routed_to(candidate, device(), problem);
        const Workspace workspace(device(), attention.worst_workspace(problem.step()));
        mla_step step = problem.step();
        step.batch = batch;
        mla_sequences sequences = operands.sequences();
        sequences.qo_indptr = qo_indptr;
        mla_tensors tensors = operands.tensors();
        tensors.rows = rows;
        operands.poison_outputs();
        attention.plan(step, sequences, workspace.get(), stream()).run(tensors, stream());
        return tokens_of(operands);
      };
      EXPECT_EQ(tokens_after(3, three_tokens, 6), "xxx000");
      EXPECT_EQ(tokens_after(3, three_tokens, 4), "xxx0--");
      EXPECT_EQ(tokens_after(3, three_tokens, 0), "xxx---");
      EXPECT_EQ(tokens_after(2, nullptr, 5), "xxxx0-");
      EXPECT_EQ(tokens_after(0, nullptr, 2), "00----");
    }
  }
}

class LengthsOnTheCpu : public testing::Test {
 protected:
  const std::unique_ptr<Device> device = open_device(MLA_BACKEND_CPU, 0);
  const Problem problem = problem_of(MLA_KV_BF16, 2, 100);
  const Operands operands = generated(*device, problem);
  const mla_step step = problem.step();
};

TEST_F(LengthsOnTheCpu, MissingPagesAndTooFewRowsAreRefused) {
  const auto attention = attention_on(*device, problem.geometry);
  const Workspace memory(*device, attention.worst_workspace(step));
  const mla_workspace workspace = memory.get();
  const mla_sequences without_pages{.kv_lens = operands.sequences().kv_lens};
  mla_step_plan plan;
  EXPECT_TRUE(rejected(mla_plan(attention.get(), &step, &without_pages, &workspace, nullptr, &plan),
                       "page_ids is NULL, and sequence 0 has 100 tokens"));
  mla_sequences sequences = operands.sequences();
  sequences.qo_indptr = nullptr;
  ASSERT_EQ(mla_plan(attention.get(), &step, &sequences, &workspace, nullptr, &plan), MLA_OK);
  mla_tensors tensors = operands.tensors();
  tensors.rows = 1;
  EXPECT_TRUE(rejected(mla_run(&plan, &sequences, &tensors, &workspace, nullptr), "rows is 1; use 2 to"));
}

TEST_F(LengthsOnTheCpu, APluginsPlanIsNeverStale) {
  ASSERT_EQ(mla_load_plugin(MLA_PLANNING_PLUGIN), MLA_OK) << mla_last_error();
  const auto attention = routed_to({"planning_cpu", {}}, *device, problem);
  const Workspace workspace(*device, attention.worst_workspace(step));
  std::array lengths{100, 100};
  mla_sequences sequences = operands.sequences();
  sequences.kv_lens = lengths.data();
  const auto plan = attention.plan(step, sequences, workspace.get());
  lengths[0] = 7;
  plan.run(operands.tensors());
  EXPECT_EQ(operands.observe().lse[0], 7);
}

}  // namespace
}  // namespace mla::api_test
