// Runs every catalogued kernel of a backend on the tuner's own data.
#pragma once

#include <numeric>

#include "harness/edges.hpp"
#include "harness/inputs/synthetic.hpp"
#include "support/conformance.hpp"

namespace mla::test {

class OnGeneratedData : public OnEveryBackend {
 protected:
  // Twice on one plan, with the lists ending in either way. Returns the families that took part.
  std::set<std::string> run_all(const Problem& problem, const ParamValues& pinned = {}) const {
    constexpr uint64_t kSeed = 5;
    std::vector<int32_t> all(problem.batch);
    std::iota(all.begin(), all.end(), 0);
    const Expected expected = expected_of(problem, kSeed, all, QueryKind::kNormal);
    Operands operands(device(), problem, 2);
    operands.generate(*make_probes(device()), problem, kSeed);
    std::set<std::string> families;
    const size_t most_each = emulated() ? 1 : SIZE_MAX;  // There they differ only in their splits.
    for (const Offer& offer : offers(operands, pinned, most_each)) {
      families.insert(offer.family());
      const Execution execution(offer.kernel, offer.candidate.params, operands);
      execution.plan();
      for (const IndexForm form : {IndexForm::kPaddedLists, IndexForm::kCutLists}) {
        if (is_sparse(problem.geometry)) operands.present(form, problem.step());
        execution.poison();
        execution.run(1);
        const Gate& gate = gate_for(offer.kernel.precision() == MLA_PRECISION_FAST, QueryKind::kNormal);
        EXPECT_EQ(judge(problem.geometry, execution.observe(), expected, gate).fault, "")
            << problem.text() << ": " << offer.candidate.text() << " on " << kIndexForms.of(form);
      }
    }
    return families;
  }

  // The tuner's edge calls, on each kernel's likeliest candidate.
  void expect_right_at_edges(const Problem& problem) const {
    for (const EdgeCall& call : edge_calls(problem)) {
      const std::vector<int32_t> all = sample_sequences(call.problem, 1);
      const Expected expected = expected_of(call.problem, 1, all, QueryKind::kNormal);
      Operands operands(device(), call.problem, 1);
      operands.generate(*make_probes(device()), call.problem, 1);
      operands.present(call.form, call.step);
      int ran = 0;
      for (const auto& [kernel, candidate] : offers(operands, {}, 1)) {
        const Execution execution(kernel, candidate.params, operands);
        execution.plan();
        execution.poison();
        execution.run();
        EXPECT_EQ(judge(problem.geometry, execution.observe(all), expected, kExactGate).fault, "")
            << geometry_text(problem.geometry) << ": " << kernel.name() << " on " << call.text();
        ++ran;
      }
      EXPECT_GT(ran, 0) << call.text();
    }
  }

  void expect_fused_kernels(const Problem& problem, const ParamValues& pinned = {}) const {
    EXPECT_EQ(run_all(problem, pinned), (std::set<std::string>{"persistent", "splitk"})) << problem.text();
  }
};

}  // namespace mla::test
