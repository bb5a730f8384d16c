#include "tuning/kernel_choices.hpp"

#include <algorithm>
#include <set>

#include "workloads/shapes/suggestion.hpp"

namespace mla {
namespace {

void check_sweep(const KernelChoice& choice, const std::string& name, const KernelChoice::Sweep& sweep,
                 const std::vector<KernelInfo>& kernels) {
  std::set<std::string> names;
  std::optional<Range> allowed;
  for (const KernelInfo& kernel : kernels) {
    if (kernel.is_stand_in) return;
    if (!kernel.matches(choice.pattern)) continue;
    for (const ParamInfo& param : kernel.params) {
      names.insert(param.name);
      if (param.name != name) continue;
      const Range so_far = allowed.value_or(Range{param.min, param.max});
      allowed = {std::min(so_far.min, param.min), std::max(so_far.max, param.max)};
    }
  }
  if (!allowed) {
    reject("{}: {} has no parameter '{}'{}", sweep.place, choice.pattern, name,
           suggestion(name, {names.begin(), names.end()}));
  }
  for (const int32_t value : sweep.values) {
    if (value < allowed->min || value > allowed->max) {
      reject("{}: {} is {}; use a value from {} to {}", sweep.place, name, value, allowed->min, allowed->max);
    }
  }
}

}  // namespace

void check_kernel_pattern(const std::string& pattern, const std::string& place,
                          const std::vector<KernelInfo>& kernels) {
  std::set<std::string> names;
  for (const KernelInfo& kernel : kernels) {
    if (kernel.matches(pattern)) return;
    names.insert({kernel.name, kernel.name.substr(0, kernel.name.find('_'))});
  }
  reject("{}: unknown kernel '{}'{}", place, pattern, suggestion(pattern, {names.begin(), names.end()}));
}

void check_kernel_choices(const Suite& suite, const std::vector<KernelInfo>& kernels) {
  for (const auto& workload : suite.kernels) {
    for (const KernelChoice& choice : workload) {
      check_kernel_pattern(choice.pattern, choice.place, kernels);
      for (const auto& [name, sweep] : choice.sweeps) check_sweep(choice, name, sweep, kernels);
    }
  }
}

}  // namespace mla
