#include "harness/verify/judge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/verify/choices.hpp"
#include "kernels/formats/format.hpp"

namespace mla {
namespace {

constexpr double kZeroRowLimit = 1e-6;

// Comparisons are written so that a NaN fails them.
std::string judge_row(const mla_geometry& geometry, const uint16_t* out, double lse, const double* want,
                      double want_lse, const Gate& gate, Verdict& verdict) {
  double distance = 0;
  double size = 0;
  for (int column = 0; column < geometry.v_dim; ++column) {
    const double difference = decode_half(output_dtype(geometry), out[column]) - want[column];
    distance += difference * difference;
    size += want[column] * want[column];
  }
  const double error = std::sqrt(size == 0 ? distance : distance / size);
  const double lse_error = lse == want_lse ? 0 : std::abs(lse - want_lse);
  verdict.rel_error = std::max(verdict.rel_error, error);
  if (std::isfinite(lse_error)) verdict.lse_error = std::max(verdict.lse_error, lse_error);

  if (size == 0 && !(error <= kZeroRowLimit))
    return fmt::format("must be zeros, and has the norm {:.3g}", error);
  if (!(error <= gate.rel_error))
    return fmt::format("has a relative error of {:.3g}, above {}", error, gate.rel_error);
  const double lse_limit =
      std::isinf(want_lse) ? 0 : gate.lse_absolute + gate.lse_relative * std::abs(want_lse);
  if (!(lse_error <= lse_limit)) return fmt::format("has the log-sum-exp {:.6g}, not {:.6g}", lse, want_lse);
  return {};
}

Verdict judge_rows(const mla_geometry& geometry, const Observed& observed, const Expected& expected,
                   const Gate& gate) {
  const bool has_lse = !observed.lse.empty();
  if (observed.out.size() != expected.out.size() || (has_lse && observed.lse.size() != expected.lse.size())) {
    return {"the output has the wrong size"};
  }
  Verdict verdict;
  for (size_t row = 0; row < expected.lse.size(); ++row) {
    const size_t offset = row * geometry.v_dim;
    const double lse = has_lse ? observed.lse[row] : expected.lse[row];
    const std::string fault = judge_row(geometry, &observed.out[offset], lse, &expected.out[offset],
                                        expected.lse[row], gate, verdict);
    if (!fault.empty() && verdict.passed()) {
      verdict.fault =
          fmt::format("head {} of checked token {} {}", row % geometry.heads, row / geometry.heads, fault);
    }
    if (!fault.empty()) verdict.wrong_rows.emplace_back(row, fault);
  }
  return verdict;
}

}  // namespace

Verdict judge(const mla_geometry& geometry, const Observed& observed, const Expected& expected,
              const Gate& gate) {
  Verdict verdict = geometry.op == MLA_OP_INDEXER ? judge_choices(geometry, observed, expected.rankings, gate)
                                                  : judge_rows(geometry, observed, expected, gate);
  if (observed.not_finite != 0)
    verdict.fault = fmt::format("{} outputs are unwritten or not finite", observed.not_finite);
  if (!observed.guards_intact) verdict.fault = "it wrote outside its output or workspace";
  return verdict;
}

}  // namespace mla
