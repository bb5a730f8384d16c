// Runs every catalogued kernel of a backend on a case.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>
#include <set>

#include "device/hip/api.hpp"
#include "device/hip/cards.hpp"
#include "harness/backends.hpp"
#include "harness/execution.hpp"
#include "harness/verify/judge.hpp"
#include "harness/verify/reference.hpp"
#include "kernels/catalog.hpp"
#include "support/cases.hpp"
#include "support/required_backend.hpp"

namespace mla::test {

// Pins the reference to a value worked out by hand, before kernels are held to the reference.
inline void expect_token(const Case& data, int token, double value, double tolerance = 1e-9) {
  EXPECT_NEAR(data.expected.out.at(static_cast<size_t>(token) * data.geometry.heads * data.geometry.v_dim),
              value, tolerance);
}

inline ParamValues splits_of(int count) {
  return {{"splits", count}, {"ctas", 0}, {"tile", 16}, {"max_splits", count}};
}

// Renumbers the pages, from `pages_below` on.
inline void move_down(mla_pages& pages, int64_t pages_below) {
  pages.data =
      std::bit_cast<const void*>(std::bit_cast<intptr_t>(pages.data) - pages_below * pages.page_stride_bytes);
}

// For racecheck, which stalls in the vendor's library behind `bmm`.
inline bool is_left_out(const std::string& family) {
  static const bool without_bmm = std::getenv("MLA_TEST_WITHOUT_BMM") != nullptr;
  return without_bmm && family == "bmm";
}

struct Offer {
  const Kernel& kernel;
  Candidate candidate;

  std::string family() const { return kernel.name().substr(0, kernel.name().find('_')); }
};

class OnEveryBackend : public testing::TestWithParam<mla_backend> {
 protected:
  using Visit = std::function<void(const Kernel&, const Candidate&, const Operands&)>;

  void SetUp() override {
    try {
      device_ = open_device(GetParam(), 0);
    } catch (const Error& error) {
      if (is_required(GetParam())) throw;
      if (GetParam() != MLA_BACKEND_HIP || !has_emulator()) GTEST_SKIP() << error.what();
      device_ = open_backend(std::string(kEmulatorBackend), 0);
    }
  }

  Device& device() const { return *device_; }
  bool emulated() const { return device().info().index == hip::kEmulatorIndex; }
  bool is_real_gpu() const { return GetParam() != MLA_BACKEND_CPU && !emulated(); }

  mla_kv_format native_fp8() const {
    return GetParam() == MLA_BACKEND_HIP ? hip::target_of(device().info()).fp8 : MLA_KV_FP8;
  }

  std::vector<mla_kv_format> formats() const {
    std::vector all{MLA_KV_BF16, MLA_KV_FP16, MLA_KV_FP8, MLA_KV_MXFP4};
    if (GetParam() != MLA_BACKEND_CUDA) all.push_back(MLA_KV_FP8_FNUZ);
    return all;
  }

  std::vector<mla_kv_format> gqa_formats() const {
    std::vector all{MLA_KV_BF16, MLA_KV_FP16, MLA_KV_FP8, MLA_KV_INT4_FP8};
    if (GetParam() == MLA_BACKEND_CPU) all.insert(all.end(), {MLA_KV_FP8_FNUZ, MLA_KV_MXFP4});
    if (GetParam() == MLA_BACKEND_HIP) all.push_back(MLA_KV_FP8_FNUZ);
    return all;
  }

  // The first `most_each` candidates of each kernel that can run on these operands. gfx950's rings are other
  // code, so `persistent` adds its first candidate on each.
  std::vector<Offer> offers(const Operands& operands, const ParamValues& pinned, size_t most_each,
                            bool exhaustive = false) const {
    std::vector<Offer> all;
    for (const Kernel& kernel : built_in_kernels()) {
      if (kernel.unavailable(device().info())) continue;
      const bool has_rings = kernel.name().starts_with("persistent_gfx950");
      std::set<std::pair<int, int>> forms;
      for (size_t count = 0;
           const Candidate& candidate : kernel.propose(operands.config(), pinned, exhaustive).candidates) {
        const bool is_new =
            has_rings && forms.emplace(candidate.params.at("rows"), candidate.params.at("stages")).second;
        if (count++ < most_each || is_new) all.push_back({kernel, candidate});
      }
    }
    return all;
  }

  // Fails unless every family takes part that must compute the case. Kernels that round Q are admitted too.
  void for_each_candidate(Case data, const ParamValues& pinned, size_t most_each, const Visit& visit) const {
    data.geometry.precision = MLA_PRECISION_FAST;
    const Operands operands(device(), data);
    std::set<std::string> families;
    for (const Offer& offer : offers(operands, pinned, most_each)) {
      SCOPED_TRACE(geometry_text(data.geometry) + ": " + offer.candidate.text());
      families.insert(offer.family());
      if (!is_left_out(offer.family())) visit(offer.kernel, offer.candidate, operands);
    }
    for (const std::string& family : families_for(data.geometry.kv_format))
      EXPECT_TRUE(families.contains(family))
          << family << " does not compute " << geometry_text(data.geometry);
  }

  // What one run gives, for the likeliest candidates of each kernel.
  void for_each_result(
      const Case& data, const ParamValues& pinned,
      const std::function<void(const Kernel&, const Candidate&, const Observed&)>& visit) const {
    for_each_candidate(data, pinned, 1,
                       [&](const Kernel& kernel, const Candidate& candidate, const Operands& operands) {
                         const Execution execution(kernel, candidate.params, operands);
                         execution.plan();
                         execution.run();
                         visit(kernel, candidate, execution.observe());
                       });
  }

  // Twice on one plan, since a run must restore the state.
  void expect_conformance(const Case& data, const ParamValues& pinned = {}, size_t most_each = SIZE_MAX,
                          const std::function<void(mla_tensors&)>& rearrange = {}) const {
    const bool zero_query = std::ranges::all_of(data.q, [](uint16_t code) { return code == 0; });
    for_each_candidate(data, pinned, most_each,
                       [&](const Kernel& kernel, const Candidate& candidate, const Operands& operands) {
                         const Execution execution(kernel, candidate.params, operands);
                         const bool exact = kernel.precision() == MLA_PRECISION_EXACT || zero_query;
                         mla_tensors tensors = operands.tensors();
                         if (rearrange) rearrange(tensors);
                         execution.plan();
                         for (int run = 0; run < 2; ++run) {
                           execution.poison();
                           execution.run(tensors);
                           EXPECT_EQ(judge(data.geometry, execution.observe(), data.expected,
                                           exact ? kExactGate : kFastNormalGate)
                                         .fault,
                                     "");
                         }
                       });
  }

  void expect_repeatable(const Case& data, const ParamValues& pinned) const {
    for_each_candidate(
        data, pinned, 1, [&](const Kernel& kernel, const Candidate& candidate, const Operands& operands) {
          const Execution execution(kernel, candidate.params, operands);
          execution.plan();
          execution.run();
          const Observed first = execution.observe();
          const Gate& gate = kernel.precision() == MLA_PRECISION_EXACT ? kExactGate : kFastNormalGate;
          EXPECT_EQ(judge(data.geometry, first, data.expected, gate).fault, "");
          for (int repeat = 1; repeat < (kernel.sized_by_capacity() || emulated() ? 2 : 20); ++repeat) {
            execution.poison();
            execution.run();
            const Observed again = execution.observe();
            ASSERT_TRUE(again.out == first.out && again.lse == first.lse) << "repeat " << repeat;
          }
        });
  }

  // The judge never sees the device's inputs, so it must arrive at the same ones. It checks sequences 0
  // and 2.
  void expect_generated_inputs_to_agree(const Problem& problem) const {
    SCOPED_TRACE(problem.text());
    Operands operands(device(), problem, 2);
    operands.generate(*make_probes(device()), problem, 11);
    const std::vector<Offer> offered = offers(operands, {}, 1);
    ASSERT_FALSE(offered.empty()) << "no kernel computes it";
    const Execution execution(offered.front().kernel, offered.front().candidate.params, operands);
    execution.plan();
    execution.run(1);
    const auto verdict = [&](uint64_t seed) {
      return judge(problem.geometry, execution.observe({0, 2}),
                   expected_of(problem, seed, {0, 2}, QueryKind::kNormal), kExactGate);
    };
    EXPECT_EQ(verdict(11).fault, "");
    EXPECT_FALSE(verdict(12).passed());
  }

 private:
  std::vector<std::string> families_for(int kv_format) const {
    if (GetParam() == MLA_BACKEND_CUDA && kv_format == MLA_KV_INT4_FP8) return {"persistent"};
    if (GetParam() == MLA_BACKEND_HIP) {
      const bool native = std::ranges::any_of(hip::kTargets, [&](const hip::Target& target) {
        return target.fp8 == kv_format && (emulated() ? hip::is_built(target) : kv_format == native_fp8());
      });
      if (kv_format == MLA_KV_INT4_FP8 || (format_of(kv_format).key_bits == 8 && !native)) return {"bmm"};
    }
    return {"bmm", "persistent", "splitk"};
  }

  std::unique_ptr<Device> device_;
};

// Without an AMD card, the emulator stands in for one.
inline auto every_backend() { return testing::Values(MLA_BACKEND_CPU, MLA_BACKEND_CUDA, MLA_BACKEND_HIP); }
inline std::string backend_name(const testing::TestParamInfo<mla_backend>& info) {
  return kBackends.of(info.param);
}

}  // namespace mla::test
