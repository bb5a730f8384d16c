// The indexer, on every backend that has one.
#include "support/generated_conformance.hpp"
#include "support/problem_text.hpp"

namespace mla::test {
namespace {

class IndexerConformance : public OnGeneratedData {
 protected:
  void expect_right(const std::string& fields, const std::vector<int32_t>& lengths,
                    const ParamValues& pinned = {}) const {
    EXPECT_EQ(run_all(problem_of(kIndexer + fields, lengths), pinned), std::set<std::string>{"persistent"});
  }

  // Keys of one page that all entries of the table name. Its rows are the same, and so are their logits.
  static Case equal_keys(int kv_len, int topk) {
    Case data{.geometry =
                  problem_of(kIndexer + fmt::format("heads=1 page_size=4 topk={}", topk), {kv_len}).geometry,
              .qo_indptr = {0, 1},
              .kv_lens = {kv_len},
              .block_table = std::vector(ceil_div(kv_len, 4), 0),
              .q = std::vector<uint16_t>(128, Fp8::encode(1)),
              .k = {.codes = std::vector<uint8_t>(528, 0x3C), .page_bytes = 528},
              .weights = {1}};
    return data;
  }
};

INSTANTIATE_TEST_SUITE_P(, IndexerConformance, every_backend(), backend_name);

TEST_P(IndexerConformance, AnyHeadsAndPages) {
  expect_right("heads=64 topk=2048", {5000, 2048, 0, 1});
  expect_right("heads=5 topk=7 page_size=1 q_len=3", {700, 3, 8});
  expect_right("heads=17 topk=1 page_size=24 q_len=16", {300, 16});
}

TEST_P(IndexerConformance, KernelsThatSumInFp8) {
  if (!is_real_gpu()) GTEST_SKIP() << "only there are such kernels";
  expect_right("heads=64 topk=2048 q_len=2 precision=fast", {9000, 2048, 0, 2});
  expect_right("heads=70 topk=7 page_size=24 q_len=3 precision=fast", {700, 3});
}

TEST_P(IndexerConformance, OneKeyForSeveralTokens) {
  expect_right("heads=4 topk=16 compress=4 q_len=6", {1001, 6, 66, 0});
}

TEST_P(IndexerConformance, RowsInPartsAndManySequences) {
  if (emulated()) GTEST_SKIP() << "it is sized for a card";
  expect_right("heads=4 topk=2048 q_len=2", {70001, 5, 33000});
  expect_right("heads=2 topk=5000", {50000});
  expect_right("heads=4 topk=8 page_size=48", {20000}, {{"min_chunk", 100}});
  std::vector<int32_t> lengths(600);
  std::iota(lengths.begin(), lengths.end(), 0);
  expect_right("heads=100 topk=150", lengths);
}

TEST_P(IndexerConformance, EdgeSplitsWithFewerKeysThanAreChosen) {
  expect_right("heads=4 topk=500 q_len=2", {1500, 70}, {{"ctas_per_sm", 8}, {"min_chunk", 1}});
}

TEST_P(IndexerConformance, EdgeCallsOfTheTuner) {
  for (const char* more : {"q_len=1", "q_len=3 compress=4"})
    expect_right_at_edges(problem_of(kIndexer + "heads=4 topk=40 " + more, {100}));
}

TEST_P(IndexerConformance, AmongEqualLogitsTheFirstKeysAreChosenWhateverTheSplits) {
  const Operands operands(device(), equal_keys(emulated() ? 1000 : 40000, 70));
  std::vector<int32_t> first(70);
  std::iota(first.begin(), first.end(), 0);
  int ran = 0;
  for (const auto& [kernel, candidate] : offers(operands, {}, SIZE_MAX, !emulated())) {
    const Execution execution(kernel, candidate.params, operands);
    execution.plan();
    execution.run();
    std::vector<int32_t> chosen = execution.observe().positions;
    std::ranges::sort(chosen);
    EXPECT_EQ(chosen, first) << candidate.text();
    ++ran;
  }
  EXPECT_GT(ran, 0);
}

}  // namespace
}  // namespace mla::test
