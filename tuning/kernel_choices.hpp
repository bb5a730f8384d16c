#pragma once

#include "harness/worker/messages.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla {

// Rejects a kernel or a parameter that the suite names and no kernel has.
void check_kernel_choices(const Suite& suite, const std::vector<KernelInfo>& kernels);
void check_kernel_pattern(const std::string& pattern, const std::string& place,
                          const std::vector<KernelInfo>& kernels);

}  // namespace mla
