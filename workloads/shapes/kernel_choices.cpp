// A workload's `kernels`: names, each with the parameter values to sweep.
#include "workloads/shapes/workload.hpp"

namespace mla {
namespace {

KernelChoice choice_of(const std::string& pattern, const YamlValue& where, const Fields& params) {
  KernelChoice choice{pattern, {}, where.place()};
  size_t combinations = 1;
  for (const auto& [name, values] : params) {
    choice.sweeps[name] = {values.counts(0, INT32_MAX), values.place()};
    combinations *= choice.sweeps[name].values.size();
    if (combinations > kMostValues)
      where.refuse("{} sweeps more than {} combinations; list fewer values", pattern, kMostValues);
  }
  return choice;
}

}  // namespace

std::vector<ParamValues> KernelChoice::pins() const {
  std::vector<ParamValues> all(1);
  for (const auto& [name, sweep] : sweeps) {
    std::vector<ParamValues> longer;
    for (const ParamValues& pinned : all) {
      for (const int32_t value : sweep.values) longer.emplace_back(pinned)[name] = value;
    }
    all = std::move(longer);
  }
  return all;
}

std::vector<KernelChoice> read_kernel_choices(const YamlValue& kernels) {
  constexpr size_t kMostChoices = 256;
  std::vector<KernelChoice> choices;
  for (const YamlValue& item : kernels.items()) {
    if (choices.size() > kMostChoices)
      kernels.refuse("more than {} kernels are listed; use a glob", kMostChoices);
    if (!item.is_map()) {
      choices.push_back(choice_of(lower_case(item.text()) == "all" ? "*" : item.text(), item, {}));
      continue;
    }
    Fields fields = item.fields();
    if (const auto name = fields.extract("name")) {  // {name: splitk, splits: [1, 2]}
      const bool nested = fields.size() == 1 && fields.contains("params");
      choices.push_back(
          choice_of(name.mapped().text(), item, nested ? fields.at("params").fields() : fields));
      continue;
    }
    for (const auto& [key, params] : fields) {  // {splitk: {splits: [1, 2]}}
      choices.push_back(choice_of(params.key(), params, params.is_null() ? Fields{} : params.fields()));
    }
  }
  return choices;
}

}  // namespace mla
