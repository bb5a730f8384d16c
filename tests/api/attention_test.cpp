#include <atomic>
#include <cstdlib>
#include <future>

#include "fixture.hpp"
#include "harness/inputs/synthetic.hpp"

namespace {
std::atomic<int64_t> allocations;
}

// These replace the shared library's too. Inlined, they would look to GCC like a mismatched pair.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace mla::api_test {
namespace {

class Running : public OnBackend {
 protected:
  // Copies dense [outer][inner] rows to the given strides, with 0xFF between them.
  uint8_t* restride(const void* dense, int64_t outer, int64_t inner, int64_t row_bytes, int64_t outer_stride,
                    int64_t inner_stride) {
    const auto source = download<uint8_t>(dense, outer * inner * row_bytes);
    std::vector<uint8_t> spread(outer * outer_stride + inner * inner_stride, 0xFF);
    for (int64_t row = 0; row < outer * inner; ++row) {
      std::copy_n(&source[row * row_bytes], row_bytes,
                  &spread[row / inner * outer_stride + row % inner * inner_stride]);
    }
    return upload(spread);
  }

  mla_pages padded(const mla_pages& dense, int64_t pages, int64_t padding) {
    const int64_t token = dense.token_stride_bytes + padding;
    return {restride(dense.data, pages, 64, dense.token_stride_bytes, 65 * token, token), 65 * token, token,
            0};
  }

  // Heads outermost, as a batched GEMM leaves them, and the last columns in a tensor of their own.
  void split_query(mla_tensors& tensors, int64_t tokens) {
    constexpr int64_t kRow = 1152;
    const auto head_major = [&] { return restride(tensors.q.data, tokens, 16, kRow, kRow, tokens * kRow); };
    tensors.q_rope = {head_major() + 1024, kRow, tokens * kRow};
    tensors.q = {head_major(), kRow, tokens * kRow};
    for (int64_t row = 0; row < tokens * 16; ++row)
      device().fill(static_cast<uint8_t*>(tensors.q.data) + row * kRow + 1024, 0xFF, kRow - 1024);
  }

  template <typename Index>
  mla_sequences packed(mla_sequences sequences, const Problem& problem) {
    const auto table = download<int32_t>(sequences.page_ids, problem.batch * sequences.table_width);
    std::vector<Index> indptr{0};
    std::vector<Index> indices;
    for (int64_t entry = 0; entry < std::ssize(table); ++entry) {
      if (table[entry] >= 0) indices.push_back(table[entry]);
      if ((entry + 1) % sequences.table_width == 0) indptr.push_back(static_cast<Index>(indices.size()));
    }
    const int32_t type = sizeof(Index) == 8 ? MLA_INDEX_INT64 : MLA_INDEX_INT32;
    return {nullptr, sequences.kv_lens, upload(indices), upload(indptr), 0, type, type};
  }

  // Captures plan and run at one length, and replays them at the problem's.
  void expect_replay(const libmla::Attention& attention, const Operands& operands, const Expected& expected,
                     int32_t captured_len, int32_t hint) {
    mla_step step = without_hints(operands.config().step);
    step.max_kv_len = hint;
    int32_t* length = upload(std::vector{captured_len});
    mla_sequences sequences = operands.sequences();
    sequences.kv_lens = length;
    const Workspace workspace(device(), attention.worst_workspace(step));
    const Work replay = device().capture([&] {
      attention.plan(step, sequences, workspace.get(), stream()).run(operands.tensors(), stream());
    });
    replay();
    EXPECT_NE(fault_of(operands, expected), "");
    device().copy(length, &step.kv_capacity, sizeof(int32_t));
    replay();
    EXPECT_EQ(fault_of(operands, expected), "");
  }

  void expect_invariance(Problem problem) {
    for (int index = 0; index < 64; ++index) problem.each.push_back(index == 40 ? 5000 : 1 + index * 13);
    const Operands operands = generated(device(), problem);
    const auto attention =
        attention_on(device(), problem.geometry, nullptr, MLA_BATCH_INVARIANT | MLA_STRICT);
    const Workspace workspace(device(), attention.worst_workspace(problem.step()));
    attention.plan(problem.step(), operands.sequences(), workspace.get(), stream())
        .run(operands.tensors(), stream());
    const std::vector<int32_t> sampled{0, 7, 21, 40, 63};
    std::map<int, Observed> together;
    for (const int index : sampled) together[index] = operands.observe({index});
    const Expected expected = expected_of(problem, kSeed, sampled, QueryKind::kNormal);
    EXPECT_EQ(judge(problem.geometry, operands.observe(sampled), expected, kExactGate).fault, "");

    for (const int index : sampled) {
      mla_sequences alone = operands.sequences();
      alone.qo_indptr = nullptr;
      alone.kv_lens += index;
      alone.page_ids = static_cast<const int32_t*>(alone.page_ids) + index * alone.table_width;
      mla_tensors tensors = operands.tensors();
      tensors.q.data = row_address(tensors.q, index, 0);
      const int32_t length = problem.each[index];
      operands.poison_outputs();
      attention.plan({1, 1, length, length, length}, alone, workspace.get(), stream()).run(tensors, stream());
      const Observed observed = operands.observe({0});
      EXPECT_EQ(observed.out, together[index].out) << "length " << length;
      EXPECT_EQ(observed.lse, together[index].lse) << "length " << length;
    }
  }
};
MLA_ON_EVERY_BACKEND(Running);

TEST_P(Running, EveryKernelTakesEveryLayout) {
  for (const mla_kv_format format : {MLA_KV_BF16, fp8(), MLA_KV_MXFP4}) {
    const Problem problem = problem_of(format, 3, 300, 2, true);
    const Operands operands = generated(device(), problem);
    const Expected expected = expected_for(problem);
    const int64_t pages = pages_needed(problem.kv_lens(), 64);
    mla_tensors strided = operands.tensors();
    strided.k = padded(strided.k, pages, 48);
    if (format == MLA_KV_MXFP4) strided.k_scale = padded(strided.k_scale, pages, 3);
    split_query(strided, 6);
    const std::map<std::string, std::pair<mla_sequences, mla_tensors>> layouts{
        {"dense", {operands.sequences(), operands.tensors()}},
        {"int32 indices", {packed<int32_t>(operands.sequences(), problem), operands.tensors()}},
        {"int64 indices, strided", {packed<int64_t>(operands.sequences(), problem), strided}}};

    const auto candidates = candidates_for(device(), problem);
    ASSERT_GE(candidates.size(), 2U);
    for (const Candidate& candidate : candidates) {
      const auto attention = routed_to(candidate, device(), problem);
      const Workspace workspace(device(), attention.choose(problem.step()).workspace);
      for (const auto& [name, layout] : layouts) {
        SCOPED_TRACE(fmt::format("{}, {}, {}", problem.text(), candidate.text(), name));
        operands.poison_outputs();
        const auto plan = attention.plan(problem.step(), layout.first, workspace.get(), stream());
        plan.run(layout.second, stream());
        EXPECT_EQ(plan.route().kernel, candidate.kernel);
        EXPECT_EQ(fault_of(operands, expected), "");
        EXPECT_TRUE(workspace.state.guards_intact() && workspace.scratch.guards_intact());
      }
    }
  }
}

TEST_P(Running, BadArgumentsWriteNothing) {
  const Problem problem = problem_of(fp8(), 2, 300);
  const Operands operands = generated(device(), problem);
  const auto candidates = candidates_for(device(), problem);
  const auto with_state = std::ranges::find_if(
      candidates, [](const Candidate& candidate) { return kernel_matches("persistent", candidate.kernel); });
  Candidate candidate = *with_state;
  if (candidate.params.contains("merge")) candidate.params["merge"] = 0;  // so that it needs scratch too
  const auto attention = routed_to(candidate, device(), problem);
  const Workspace memory(device(), attention.choose(problem.step()).workspace);

  mla_step step;
  mla_sequences sequences;
  mla_workspace workspace;
  mla_tensors tensors;
  const auto restore = [&](mla_status status) {
    step = problem.step(), sequences = operands.sequences();
    workspace = memory.get(), tensors = operands.tensors();
    return status;
  };
  mla_step_plan plan{};
  const auto try_plan = [&] {
    return restore(mla_plan(attention.get(), &step, &sequences, &workspace, stream(), &plan));
  };
  const auto try_run = [&] { return restore(mla_run(&plan, &sequences, &tensors, &workspace, stream())); };
  restore(MLA_OK);

  EXPECT_TRUE(rejected((step.batch = -1, try_plan()), "batch is -1"));
  EXPECT_TRUE(rejected((step.q_len = 17, try_plan()), "q_len is 17"));
  EXPECT_TRUE(rejected((step.kv_capacity = 0, try_plan()), "kv_capacity is 0"));
  EXPECT_TRUE(rejected((step.total_kv_len = -1, try_plan()), "total_kv_len is -1"));
  EXPECT_TRUE(rejected((sequences.table_width = 4, try_plan()), "table_width is 4"));
  EXPECT_TRUE(rejected((sequences.kv_lens = nullptr, try_plan()), "kv_lens is NULL"));
  EXPECT_TRUE(rejected((sequences.page_id_type = 2, try_plan()), "unknown index type"));
  EXPECT_TRUE(rejected((--workspace.state_bytes, try_plan()), "state has"));
  EXPECT_TRUE(rejected((workspace.state = memory.state.data() + 16, try_plan()), "align it"));
  EXPECT_TRUE(
      rejected(mla_plan(nullptr, &step, &sequences, &workspace, stream(), &plan), "attention is NULL"));
  EXPECT_TRUE(rejected(try_run(), "call mla_plan first"));
  EXPECT_TRUE(untouched(memory.state));

  ASSERT_EQ(try_plan(), MLA_OK) << mla_last_error();
  EXPECT_TRUE(rejected((tensors.q.data = nullptr, try_run()), "q is NULL"));
  EXPECT_TRUE(
      rejected((tensors.out.data = static_cast<char*>(tensors.out.data) + 2, try_run()), "out is at"));
  EXPECT_TRUE(rejected((tensors.q.head_stride_bytes = 576, try_run()), "q: head_stride_bytes is 576"));
  EXPECT_TRUE(rejected((tensors.out.token_stride_bytes /= 2, try_run()), "rows overlap"));
  EXPECT_TRUE(rejected((tensors.k.token_stride_bytes = 584, try_run()), "a multiple of 16"));
  EXPECT_TRUE(rejected((tensors.k.page_stride_bytes = -576, try_run()), "page_stride_bytes is -576"));
  EXPECT_TRUE(rejected((tensors.k_scale.data = nullptr, try_run()), "k_scale is NULL"));
  EXPECT_TRUE(rejected((tensors.sm_scale = NAN, try_run()), "sm_scale"));
  EXPECT_TRUE(rejected((--workspace.scratch_bytes, try_run()), "scratch has"));
  EXPECT_TRUE(rejected(mla_run(&plan, &sequences, nullptr, &workspace, stream()), "tensors is NULL"));
  EXPECT_TRUE(untouched(memory.scratch));
  EXPECT_TRUE(std::ranges::all_of(operands.observe().out, [](uint16_t code) { return code == 0xFFFF; }));

  ASSERT_EQ(try_run(), MLA_OK) << mla_last_error();
  EXPECT_EQ(fault_of(operands, expected_for(problem)), "");
}

TEST_P(Running, AnEmptyBatchNeedsNothingEvenWhenStrict) {
  const auto attention = attention_on(device(), default_geometry(), nullptr, MLA_STRICT);
  const mla_step step{};
  mla_step_plan plan;
  ASSERT_EQ(mla_plan(attention.get(), &step, nullptr, nullptr, stream(), &plan), MLA_OK);
  EXPECT_EQ(plan.route.kernel, nullptr);
  EXPECT_EQ(mla_run(&plan, nullptr, nullptr, nullptr, stream()), MLA_OK);
}

TEST_P(Running, ThreadsShareAHandle) {
  const Problem shape = problem_of(fp8(), 1, 400);
  for (const Candidate& candidate : candidates_for(device(), shape)) {
    const auto attention = routed_to(candidate, device(), shape);
    const auto serve = [&](int batch) {
      const auto own = open_device(GetParam(), 0);
      const Problem problem = problem_of(fp8(), batch, 400, 1, true);
      const Operands operands = generated(*own, problem);
      const Workspace workspace(*own, attention.worst_workspace(problem.step()));
      const Expected expected = expected_for(problem);
      std::string faults;
      for (int round = 0; round < 5; ++round) {
        operands.poison_outputs();
        attention.plan(problem.step(), operands.sequences(), workspace.get(), own->stream())
            .run(operands.tensors(), own->stream());
        faults += fault_of(operands, expected);
      }
      return faults;
    };
    std::vector<std::future<std::string>> threads;
    for (const int batch : {1, 2, 3, 4}) threads.push_back(std::async(std::launch::async, serve, batch));
    for (auto& thread : threads) EXPECT_EQ(thread.get(), "") << candidate.text();
  }
}

TEST_P(Running, PlanAndRunAllocateNothing) {
  const Problem problem = problem_of(fp8(), 2, 300);
  const Operands operands = generated(device(), problem);
  for (const Candidate& candidate : candidates_for(device(), problem)) {
    const auto attention = routed_to(candidate, device(), problem);
    const mla_step step = problem.step();
    const Workspace workspace(device(), attention.worst_workspace(step));
    const auto count_in_a_step = [&] {
      const int64_t before = allocations;
      attention.plan(step, operands.sequences(), workspace.get(), stream()).run(operands.tensors(), stream());
      return allocations - before;
    };
    // cuBLAS keeps books of its own.
    if (candidate.kernel != "bmm_cublas") {
      EXPECT_EQ(count_in_a_step(), 0) << candidate.text();
    }
    device().synchronize();
  }
  const int64_t before = allocations;
  mla_table_load(nullptr, nullptr);
  EXPECT_GT(allocations, before) << "the count does not see into the library";
}

TEST_P(Running, InvariantBitsIgnoreBatchMates) { expect_invariance(problem_of(fp8(), 64, 5000)); }

TEST_P(Running, GqaInvariantBitsIgnoreBatchMates) {
  expect_invariance(gqa_problem(MLA_KV_BF16, 64, 5000));
  expect_invariance(gqa_problem(densest_gqa_format(), 64, 5000));
}

TEST_P(Running, GqaGraphsReplayAtOtherLengths) {
  for (const mla_kv_format format : {MLA_KV_BF16, densest_gqa_format()}) {
    Problem problem = gqa_problem(format, 1, 1500, 8);
    problem.geometry.window = 512;
    const Operands operands = generated(device(), problem);
    for (const Candidate& candidate : candidates_for(device(), problem)) {
      if (kernel_matches("bmm", candidate.kernel)) continue;
      SCOPED_TRACE(candidate.text());
      expect_replay(routed_to(candidate, device(), problem), operands, expected_for(problem), 8, 0);
    }
  }
}

TEST_P(Running, AGraphCapturedAt64TokensReplaysAt65) {
  const Problem problem = problem_of(fp8(), 1, 65);
  const Operands operands = generated(device(), problem);
  for (const Candidate& candidate : candidates_for(device(), problem)) {
    SCOPED_TRACE(candidate.text());
    expect_replay(routed_to(candidate, device(), problem), operands, expected_for(problem), 64, 64);
  }
}

TEST_P(Running, AGraphCapturedAtOneTokenReplaysAt100000) {
  const Problem problem = problem_of(fp8(), 1, 100000);
  const Operands operands = generated(device(), problem);
  const Expected expected = expected_for(problem);
  expect_replay(attention_on(device(), problem.geometry), operands, expected, 1, MLA_ANY_LENGTH);
  for (const Candidate& candidate : candidates_for(device(), problem)) {
    if (find_kernel(built_in_kernels(), candidate.kernel)->sized_by_capacity()) continue;
    SCOPED_TRACE(candidate.text());
    expect_replay(routed_to(candidate, device(), problem), operands, expected, 1, MLA_ANY_LENGTH);
  }
}

}  // namespace
}  // namespace mla::api_test
