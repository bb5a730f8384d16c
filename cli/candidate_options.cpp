#include "cli/candidate_options.hpp"

#include <algorithm>

#include "base/split.hpp"
#include "tuning/kernel_choices.hpp"

namespace mla::cli {

void add_params(Options& options, std::vector<std::string>& params) {
  options.add("--param", params, "Fixes a parameter of the kernel, as in splits=8; may be repeated");
}

ParamValues parse_params(const std::vector<std::string>& words) {
  ParamValues params;
  for (const std::string& word : words) {
    for (const std::string& text : split_at(word, ',')) {
      const size_t equals = text.find('=');
      try {
        if (equals == std::string::npos) reject("write it like splits=8");
        if (!params.emplace(trimmed(text.substr(0, equals)), parse_count(text.substr(equals + 1))).second)
          reject("it is given twice; keep one");
      } catch (const Error& error) {
        reject("--param {}: {}", text, error.what());
      }
    }
  }
  return params;
}

std::vector<KernelInfo> named_kernels(std::vector<KernelInfo> kernels,
                                      const std::vector<std::string>& patterns, const ParamValues& params) {
  Suite suite;
  std::vector<KernelChoice>& choices = suite.kernels.emplace_back();
  for (const std::string& pattern : patterns.empty() ? std::vector<std::string>{"*"} : patterns) {
    KernelChoice& choice = choices.emplace_back(KernelChoice{pattern, {}, "--kernel"});
    for (const auto& [name, value] : params) choice.sweeps[name] = {{value}, "--param"};
  }
  check_kernel_choices(suite, kernels);
  std::erase_if(kernels, [&](const KernelInfo& kernel) {
    const auto matches = [&](const KernelChoice& choice) { return kernel.matches(choice.pattern); };
    const auto has = [&](const auto& param) {
      return kernel.is_stand_in || std::ranges::count(kernel.params, param.first, &ParamInfo::name) > 0;
    };
    return std::ranges::none_of(choices, matches) || !std::ranges::all_of(params, has);
  });
  if (kernels.empty()) reject("--param: no one kernel has all of these; see `mla-tune kernels`");
  return kernels;
}

}  // namespace mla::cli
