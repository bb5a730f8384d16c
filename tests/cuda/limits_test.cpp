// Whatever a CUDA kernel says that it supports, it must launch within the limits of that card. This needs no
// GPU, and so covers cards and sizes that the conformance suite never meets.
#include <gtest/gtest.h>

#include <bit>
#include <set>

#include "base/error.hpp"
#include "base/random.hpp"
#include "kernels/catalog.hpp"
#include "kernels/common/batch_classes.hpp"
#include "kernels/formats/row_format.hpp"
#include "runtime_double.hpp"
#include "spec/geometry.hpp"
#include "support/problem_text.hpp"

namespace mla::test {
namespace {

struct Card {
  const char* name;
  int arch;
  int sms;
  int64_t shared_kib;

  mla_device_info info() const { return {MLA_BACKEND_CUDA, 0, arch, sms, shared_kib << 10, 40 << 20}; }
};

void PrintTo(const Card& card, std::ostream* out) { *out << card.name; }

constexpr Card kH100{"H100", 90, 132, 227};
constexpr Card kRtx3090{"RTX3090", 86, 82, 99};

void* far_address(uint64_t number) { return std::bit_cast<void*>(number << 56); }

// Plans and runs once, on addresses that are never followed.
void enqueue(const Kernel& kernel, const mla_config& config) {
  const mla_geometry& geometry = config.geometry;
  const mla_workspace_size size = kernel.workspace_size(config);
  const mla_workspace workspace{far_address(1), size.state_bytes, far_address(2), size.scratch_bytes};
  cuda_double().workspace = workspace;
  const mla_sequences sequences{.kv_lens = static_cast<const int32_t*>(far_address(3)),
                                .page_ids = far_address(4),
                                .table_width = ceil_div(config.step.kv_capacity, geometry.page_size)};
  const int64_t head_bytes = row_format(geometry, Side::kKey).bytes();
  const int64_t token_stride = geometry.kv_heads * head_bytes;
  const mla_tensors tensors{
      .q = {far_address(5), int64_t{2} * geometry.heads * geometry.qk_dim, 2 * geometry.qk_dim},
      .k = {far_address(6), geometry.page_size * token_stride, token_stride, head_bytes},
      .sm_scale = 1,
      .page_size2 = 1};
  kernel.plan(config, sequences, workspace, nullptr);
  kernel.run(config, sequences, tensors, workspace, nullptr);
}

template <typename Value>
Value one_of(Random& random, std::initializer_list<Value> values) {
  return values.begin()[random.below(static_cast<int>(values.size()))];
}

mla_geometry random_geometry(Random& random) {
  mla_geometry geometry = default_geometry();
  geometry.heads = one_of(random, {1, 5, 16, 20, 128, kMaxHeads});
  geometry.kv_format = one_of(random, {MLA_KV_BF16, MLA_KV_FP16, MLA_KV_FP8, MLA_KV_MXFP4});
  if (random.below(2) == 0) {
    geometry.op = MLA_OP_GQA;
    geometry.kv_heads = one_of(random, {1, 2, 3, 8, 128});
    geometry.heads = geometry.kv_heads * one_of(random, {1, 4, 7, kMaxHeads / geometry.kv_heads});
    geometry.qk_dim = geometry.v_dim = one_of(random, {64, 128, 256, 512});
    if (geometry.kv_format == MLA_KV_MXFP4) geometry.kv_format = MLA_KV_INT4_FP8;
  } else if (random.below(4) == 0) {
    geometry.qk_dim = 288;
    geometry.v_dim = 256;
  }
  geometry.q_dtype = format_of(geometry.kv_format).default_q_dtype;
  geometry.page_size = one_of(random, {1, 8, 24, 64, 1 << 20});
  geometry.window = one_of(random, {0, 0, 1, 512});
  geometry.precision = MLA_PRECISION_FAST;
  return geometry;
}

// Token lists, lists of blocks or an indexer.
mla_geometry random_sparse_geometry(Random& random) {
  const std::string heads = fmt::format(" heads={}", one_of(random, {4, 20, 64, 128}));
  const char* fields =
      one_of(random, {"kv_format=fp8_dsv32 topk=2048", "kv_format=bf16 qk_dim=512 topk=100",
                      "kv_format=fp8 topk=8000", "kv_format=fp8_dsv4 qk_dim=512 window=128 compress=128",
                      "op=gqa kv_heads=4 qk_dim=128 v_dim=128 index_block=128 topk=2048",
                      "op=indexer kv_format=fp8_indexer q_dtype=fp8 qk_dim=128 v_dim=128 topk=512"});
  return problem_of(fields + heads + " precision=fast", {1}).geometry;
}

// One in four has the largest batch or the longest sequence there is.
mla_step random_step(Random& random) {
  mla_step step{random.log_uniform(1, 512), 1 + random.below(MLA_BASIC_Q_LEN),
                random.log_uniform(8, 1 << 17)};
  const int extreme = random.below(8);
  if (extreme == 0) step = {kMaxBatch, step.q_len, random.log_uniform(8, 64)};
  if (extreme == 1) step = {1 + random.below(2), step.q_len, MLA_MAX_KV_LEN};
  if (random.below(4) != 0) step.max_kv_len = step.kv_capacity;
  return step;
}

std::vector<const Kernel*> insert(const Card& card) {
  cuda_double() = {.card = card.info()};
  std::vector<const Kernel*> kernels;
  for (const Kernel& kernel : built_in_kernels()) {
    if (kernel.unavailable(card.info())) continue;
    kernel.prepare(card.info());
    kernels.push_back(&kernel);
  }
  return kernels;
}

class CudaLimits : public testing::TestWithParam<Card> {};

TEST_P(CudaLimits, EveryProposalLaunchesWithinThem) {
  const std::vector<const Kernel*> kernels = insert(GetParam());
  std::set<const Kernel*> launched;
  Random random(GetParam().sms);
  for (int problem = 0; problem < 300; ++problem) {
    mla_config config{GetParam().info(),
                      problem % 3 == 0 ? random_sparse_geometry(random) : random_geometry(random),
                      random_step(random)};
    bool is_served = false;
    for (const Kernel* kernel : kernels) {
      for (const Candidate& candidate : kernel->propose(config, {}, problem % 20 == 0).candidates) {
        kernel->bind(candidate.params, config);
        const int64_t earlier = cuda_double().launches;
        ASSERT_NO_THROW(enqueue(*kernel, config))
            << cuda_double().objection << ": " << candidate.text() << " on " << geometry_text(config.geometry)
            << ", batch " << config.step.batch << ", capacity " << config.step.kv_capacity;
        ASSERT_GT(cuda_double().launches, earlier);
        launched.insert(kernel);
        is_served = is_served || kernel_matches("persistent", kernel->name());
      }
    }
    EXPECT_TRUE(is_served) << "libmla has no fallback for " << geometry_text(config.geometry);
  }
  EXPECT_EQ(launched.size(), kernels.size());
}

// The router asks for the default at the least batch of each class, and without hints.
TEST_P(CudaLimits, UnknownLengthsGetFewOffersAndTheDefaultFirst) {
  const std::vector<const Kernel*> kernels = insert(GetParam());
  Random random(GetParam().sms);
  for (int problem = 0; problem < 200; ++problem) {
    mla_config config{GetParam().info(), random_geometry(random), random_step(random)};
    config.geometry.precision = MLA_PRECISION_EXACT;
    mla_config unhinted = config;
    unhinted.step.max_kv_len = MLA_ANY_LENGTH;
    mla_config least = unhinted;
    least.step = {kLeastBatches.at(batch_class(config.step.batch)), config.step.q_len, MLA_MAX_KV_LEN};
    size_t offers = 0;
    for (const Kernel* kernel : kernels) {
      const std::vector<Candidate> few = kernel->propose(unhinted, {}, false).candidates;
      if (!kernel->sized_by_capacity()) offers += few.size();
      if (few.empty() || !kernel_matches("persistent", kernel->name())) continue;
      for (const mla_config& other : {config, least})
        ASSERT_EQ(kernel->propose(other, {}, false).candidates.at(0).text(), few.front().text());
    }
    ASSERT_LE(offers, 11) << geometry_text(config.geometry);
  }
}

INSTANTIATE_TEST_SUITE_P(Cards, CudaLimits,
                         testing::Values(Card{"A100", 80, 108, 163}, kRtx3090, Card{"RTX4090", 89, 128, 99},
                                         kH100, Card{"H100Slice", 90, 16, 227}, Card{"B200", 100, 148, 227}),
                         testing::PrintToStringParamName());

TEST(CudaDouble, RefusesHoppersKernelOnAnOlderCard) {
  insert(kH100);
  const Kernel& kernel = *find_kernel(built_in_kernels(), "splitk_sm90");
  mla_config config{kH100.info(), default_geometry(), {1, 1, 1024}};
  kernel.bind(kernel.propose(config, {}, false).candidates.at(0).params, config);
  enqueue(kernel, config);
  cuda_double().card = kRtx3090.info();
  EXPECT_THROW(enqueue(kernel, config), Error);
  EXPECT_EQ(cuda_double().objection, "tensor maps need sm_90");
  EXPECT_THROW(kernel.prepare(kH100.info()), Error);
}

}  // namespace
}  // namespace mla::test
