// `--kernel` with `--param`, which name a candidate.
#pragma once

#include "cli/command_line.hpp"
#include "harness/worker/messages.hpp"

namespace mla::cli {

void add_params(Options& options, std::vector<std::string>& params);

// From words like "splits=8" or "splits=8,tile=64".
ParamValues parse_params(const std::vector<std::string>& words);

// The kernels that match a pattern, if any is given, and have the parameters. Rejects a pattern that matches
// none, and a parameter that they lack or that is beyond its limits.
std::vector<KernelInfo> named_kernels(std::vector<KernelInfo> kernels,
                                      const std::vector<std::string>& patterns, const ParamValues& params);

}  // namespace mla::cli
