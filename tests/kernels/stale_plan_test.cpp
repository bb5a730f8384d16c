// A plan only balances the work. The result is that of the lengths as they are when the kernel runs.
#include <numeric>

#include "support/conformance.hpp"

namespace mla::test {
namespace {

struct Lengths {
  std::vector<int32_t> kv_lens;
  std::vector<int32_t> qo_indptr;
};

class StalePlan : public OnEveryBackend {
 protected:
  // Slots that the case does not see hold NaN, and the pages that it lacks are -1.
  void expect_right_after(const std::vector<Lengths>& plans, const Case& data,
                          const ParamValues& pinned) const {
    for_each_candidate(
        data, pinned, is_real_gpu() && data.kv_lens.size() < 10 ? 4 : 1,
        [&](const Kernel& kernel, const Candidate& candidate, const Operands& operands) {
          const auto overwrite = [&](const int32_t* array, const std::vector<int32_t>& values) {
            device().synchronize();
            device().copy(const_cast<int32_t*>(array), values.data(), values.size() * sizeof(int32_t));
          };
          const auto set_lengths = [&](const Lengths& lengths) {
            overwrite(operands.sequences().kv_lens, lengths.kv_lens);
            overwrite(operands.sequences().qo_indptr, lengths.qo_indptr);
          };
          const Execution execution(kernel, candidate.params, operands);
          const Gate& gate = kernel.precision() == MLA_PRECISION_EXACT ? kExactGate : kFastNormalGate;
          for (const Lengths& planned : plans) {
            set_lengths(planned);
            execution.plan();
            set_lengths({data.kv_lens, data.qo_indptr});
            execution.poison();
            execution.run();
            EXPECT_EQ(judge(data.geometry, execution.observe(), data.expected, gate).fault, "")
                << "planned for " << testing::PrintToString(planned.kv_lens);
          }
        });
  }

  void expect_right_after_any_change(const mla_geometry& geometry, const ParamValues& pinned) const {
    CaseSpec spec = random_values(geometry, {300, 0, 1, 130, 200}, 1);
    spec.q_lens = {1, 2, 1, 2, 0};
    const Case data = make_case(spec);
    expect_right_after({{{0, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 0}},
                        {{300, 300, 300, 300, 300}, {0, 2, 4, 6, 8, 10}},
                        {{129, 300, 0, 131, 64}, {0, 2, 2, 3, 4, 6}}},
                       data, pinned);
  }
};

TEST_P(StalePlan, LengthsMayChangeInPlace) {
  std::vector geometries{geometry_of(MLA_KV_BF16, 16, 8), gqa_geometry(native_fp8(), 8, 2, 64)};
  if (is_real_gpu()) {
    geometries.insert(geometries.end(),
                      {geometry_of(MLA_KV_BF16, 64, 64), geometry_of(native_fp8()),
                       geometry_of(MLA_KV_MXFP4, 64, 40), gqa_geometry(MLA_KV_BF16, 32, 8, 128)});
  }
  for (const mla_geometry& geometry : geometries) expect_right_after_any_change(geometry, {});
}

TEST_P(StalePlan, WindowsMoveWithTheLengths) {
  for (mla_geometry geometry : {geometry_of(native_fp8(), 16, 8), gqa_geometry(MLA_KV_BF16, 8, 2, 64)}) {
    geometry.window = 150;
    ParamValues pinned = splits_of(5);
    pinned["merge"] = 0;
    expect_right_after_any_change(geometry, pinned);
  }
}

TEST_P(StalePlan, LanesServeSeveralSequences) {
  const int batch = is_real_gpu() ? 300 : 12;
  Lengths planned{{}, std::vector<int32_t>(batch + 1)};
  std::iota(planned.qo_indptr.begin(), planned.qo_indptr.end(), 0);
  for (int index = 0; index < batch; ++index) planned.kv_lens.push_back(index == 3 ? 900 : index * 37 % 150);
  const std::vector reversed(planned.kv_lens.rbegin(), planned.kv_lens.rend());
  expect_right_after({planned}, make_case(random_values(geometry_of(MLA_KV_BF16, 16, 4), reversed, 2)), {});
  const Case grouped = make_case(random_values(gqa_geometry(MLA_KV_BF16, 4, 2, 64), reversed, 2));
  expect_right_after({planned}, grouped, {});
  if (GetParam() == MLA_BACKEND_CUDA) expect_right_after({planned}, grouped, {{"chunks", 4}});
}

INSTANTIATE_TEST_SUITE_P(Backends, StalePlan, every_backend(), backend_name);

}  // namespace
}  // namespace mla::test
