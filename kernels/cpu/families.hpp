#pragma once

#include <vector>

#include "mla/kernel.h"

namespace mla::cpu {

std::vector<mla_kernel> bmm_kernels();
std::vector<mla_kernel> splitk_kernels();
std::vector<mla_kernel> persistent_kernels();
std::vector<mla_kernel> indexer_kernels();

}  // namespace mla::cpu
