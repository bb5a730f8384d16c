#pragma once

#include "harness/inputs/operands.hpp"
#include "kernels/kernel.hpp"

namespace mla {

// A candidate on some operands, with a workspace of exactly the size that it asked for.
class Execution {
 public:
  // Throws MLA_ERROR_UNSUPPORTED where the kernel refuses.
  Execution(const Kernel& kernel, const ParamValues& params, const Operands& operands)
      : kernel_(kernel), operands_(operands), config_(operands.config()) {
    kernel.bind(params, config_);
    auto reason = kernel.unavailable(config_.device);
    if (!reason) reason = kernel.unsupported(config_);
    if (reason) throw Error(MLA_ERROR_UNSUPPORTED, *reason);
    kernel.prepare(config_.device);
    const mla_workspace_size size = kernel.workspace_size(config_);
    state_ = GuardedBuffer(operands.device(), size.state_bytes);
    scratch_ = GuardedBuffer(operands.device(), size.scratch_bytes);
    state_.reset(0x3C);  // Neither zeros nor ones, which a plan that sets up nothing might rely on.
  }

  void plan() const {
    kernel_.plan(config_, operands_.sequences(), workspace(), operands_.device().stream());
  }
  void run(int copy = 0, QueryKind kind = QueryKind::kNormal) const { run(operands_.tensors(copy, kind)); }
  void run(const mla_tensors& tensors) const {
    kernel_.run(config_, operands_.sequences(), tensors, workspace(), operands_.device().stream());
  }

  // Fills the outputs and the scratch with NaN, so that what a run leaves unwritten shows.
  void poison() const {
    operands_.poison_outputs();
    operands_.device().fill(scratch_.data(), 0xFF, scratch_.bytes());
  }

  Observed observe(const std::vector<int32_t>& sampled = {}, Extent extent = Extent::kWhole) const {
    Observed observed = operands_.observe(sampled, extent);
    observed.guards_intact = observed.guards_intact && state_.guards_intact() && scratch_.guards_intact();
    return observed;
  }

 private:
  mla_workspace workspace() const {
    return {state_.data(), state_.bytes(), scratch_.data(), scratch_.bytes()};
  }

  const Kernel& kernel_;
  const Operands& operands_;
  mla_config config_;
  GuardedBuffer state_;
  GuardedBuffer scratch_;
};

}  // namespace mla
