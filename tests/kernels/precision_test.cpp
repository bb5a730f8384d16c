// Data on which narrow weights, narrow partial results or long sums lose more than they must.
#include "support/conformance.hpp"

namespace mla::test {
namespace {

class Precision : public OnEveryBackend {
 protected:
  // What the likeliest candidates of each kernel give.
  std::map<std::string, Observed> results_of(const Case& data, const ParamValues& pinned,
                                             mla_precision coarsest = MLA_PRECISION_FAST) const {
    std::map<std::string, Observed> results;
    for_each_result(data, pinned,
                    [&](const Kernel& kernel, const Candidate& candidate, const Observed& observed) {
                      if (kernel.precision() <= coarsest) results[candidate.text()] = observed;
                    });
    return results;
  }
};

// The first token scores `lead` above the others, and has no value. Only the last 64 columns score, and fp8
// holds their Q exactly. The cache is large, so that an fp16 output holds the result.
Case with_sink(const mla_geometry& geometry, int kv_len, float lead) {
  constexpr float kSize = 256;
  const int dim = geometry.qk_dim;
  const auto ordinary = [](int, int position, int column) {
    return position == 0 ? 0 : kSize * normal_at(position, column);
  };
  return make_case(
      {.geometry = geometry,
       .kv_lens = {kv_len},
       .sm_scale = 0.125F / kSize,
       .cache_scale = kSize,
       .value_scale = kSize,
       .query =
           [=](int64_t index) {
             if (index % dim < dim - 64) return 0.0F;
             return index % dim < dim - 32 ? std::copysign(1.0F, normal_at(1, index)) : 1.0F;
           },
       .key =
           [=](int sequence, int position, int column) {
             if (column % dim < dim - 32) return ordinary(sequence, position, column);
             return position == 0 ? kSize * lead / 4 : 0;
           },
       .value = [=](int, int position, int column) { return ordinary(0, position, column + dim); }});
}

TEST_P(Precision, ASinkTokenCostsNone) {
  std::vector geometries{geometry_of(native_fp8()), geometry_of(MLA_KV_FP16),
                         gqa_geometry(MLA_KV_INT4_FP8, 8, 1, 128), gqa_geometry(MLA_KV_FP16, 8, 1, 128)};
  if (is_real_gpu()) {
    geometries.insert(geometries.end(), {geometry_of(MLA_KV_FP16, 64, 64), geometry_of(native_fp8(), 64, 64),
                                         gqa_geometry(native_fp8(), 8, 1, 128)});
  }
  const int kv_len = is_real_gpu() ? 2048 : 256;
  for (const mla_geometry& geometry : geometries) {
    const Case normal = with_sink(geometry, kv_len, 0);
    const Case sunk = with_sink(geometry, kv_len, 17);
    for (const int splits : {1, 32}) {
      const auto usual = results_of(normal, splits_of(splits));
      for (const auto& [kernel, observed] : results_of(sunk, splits_of(splits))) {
        const Verdict verdict = judge(geometry, observed, sunk.expected, kExactGate);
        EXPECT_EQ(verdict.fault, "") << kernel;
        EXPECT_LT(verdict.rel_error,
                  1.3 * judge(geometry, usual.at(kernel), normal.expected, kExactGate).rel_error)
            << kernel << ", " << splits << " splits, " << geometry_text(geometry);
      }
    }
  }
}

// The measure of FlashMLA's tests, whose reference is rounded to bf16 too.
double cosine_distance(const Observed& observed, const Expected& expected) {
  const Observed perfect = rounded(expected);
  double products = 0;
  double squares = 0;
  for (size_t i = 0; i < perfect.out.size(); ++i) {
    const double got = Bf16::decode(observed.out[i]);
    const double want = Bf16::decode(perfect.out[i]);
    products += got * want;
    squares += got * got + want * want;
  }
  return 1 - 2 * products / squares;
}

TEST_P(Precision, ManySplitsKeepTheCosine) {
  const auto expect_close = [&](const mla_geometry& geometry, uint64_t seed) {
    CaseSpec spec = random_values(geometry, {emulated() ? 512 : 4096}, seed);
    // With larger scores MLA's output leans towards Q, which hides the errors.
    spec.sm_scale = (geometry.op == MLA_OP_MLA ? 0.1F : 1) / std::sqrt(static_cast<float>(geometry.qk_dim));
    const Case data = make_case(spec);
    for (const auto& [kernel, observed] : results_of(data, splits_of(64), MLA_PRECISION_EXACT))
      EXPECT_LT(cosine_distance(observed, data.expected), 5e-6) << kernel << ", " << geometry_text(geometry);
  };
  expect_close(geometry_of(MLA_KV_BF16, 64, 1), 0);
  if (!is_real_gpu()) return;
  // One head has few values, so its measure varies much from one draw to the next.
  for (uint64_t seed = 1; seed < 24; ++seed) expect_close(geometry_of(MLA_KV_BF16, 64, 1), seed);
  for (const mla_geometry& geometry : {geometry_of(MLA_KV_BF16, 64, 32), geometry_of(MLA_KV_BF16, 64, 64),
                                       geometry_of(MLA_KV_MXFP4), gqa_geometry(MLA_KV_BF16, 32, 2, 128)})
    expect_close(geometry, 1);
}

// Each run of 64 tokens is 2^11 times the last. The last columns make each head attend to one run.
TEST_P(Precision, SplitsMayHaveResultsOfAnySize) {
  constexpr int kRuns = 16;
  const auto sized = [](int, int position, int column) {
    return std::ldexp(normal_at(position, column), position / 64 * 11 - 85);
  };
  std::vector geometries{geometry_of(MLA_KV_BF16), gqa_geometry(MLA_KV_BF16, 16, 1, 128)};
  if (is_real_gpu()) geometries.push_back(geometry_of(MLA_KV_BF16, 64, 64));
  for (const mla_geometry& geometry : geometries) {
    const int dim = geometry.qk_dim;
    const Case data = make_case(
        {.geometry = geometry,
         .kv_lens = {64 * kRuns},
         .sm_scale = 1,
         .query =
             [=](int64_t index) { return index % dim == dim - kRuns + index / dim % kRuns ? 1.0F : 0.0F; },
         .key =
             [=](int sequence, int position, int column) {
               if (column < dim - kRuns) return sized(sequence, position, column);
               return column == dim - kRuns + position / 64 ? 256.0F : 0.0F;
             },
         .value = sized});
    for (const int merge : {0, 1}) {
      ParamValues pinned = splits_of(kRuns);
      pinned["merge"] = merge;
      if (merge == 0 || GetParam() == MLA_BACKEND_CUDA) expect_conformance(data, pinned, 1);
    }
  }
}

// One page, which every entry of the block table names. Its values have one sign, so that a sum only grows.
Case repeated_page(const mla_geometry& geometry, int kv_len) {
  CaseSpec spec = random_values(geometry, {geometry.page_size}, 2);
  spec.sm_scale = 0.01F;
  spec.key =
      spec.value = [](int, int position, int column) { return 1.3F + normal_at(position, column) / 64; };
  Case data = make_case(spec);
  const int pages = kv_len / geometry.page_size;
  data.block_table.assign(pages, data.block_table[0]);
  data.kv_lens = {kv_len};
  for (double& lse : data.expected.lse) lse += std::log(pages);
  return data;
}

TEST_P(Precision, HugeSumOfFourMillionTokens) {
  if (emulated()) GTEST_SKIP() << "too large for the emulator";
  mla_geometry narrow = geometry_of(MLA_KV_BF16, 64, 1);
  narrow.qk_dim = is_real_gpu() ? 288 : 32;
  narrow.v_dim = is_real_gpu() ? 256 : 32;
  std::vector geometries{narrow};
  if (is_real_gpu()) geometries.push_back(gqa_geometry(native_fp8(), 8, 1, 64, 64));
  for (const mla_geometry& geometry : geometries) {
    const Case data = repeated_page(geometry, 1 << 22);
    for (const auto& [kernel, observed] : results_of(data, splits_of(1)))
      EXPECT_EQ(judge(geometry, observed, data.expected, kExactGate).fault, "") << kernel;
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Precision, every_backend(), backend_name);

}  // namespace
}  // namespace mla::test
