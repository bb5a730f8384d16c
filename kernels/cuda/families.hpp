#pragma once

#include <vector>

#include "mla/kernel.h"

namespace mla::fused::latent {
std::vector<mla_kernel> splitk_kernels();
std::vector<mla_kernel> persistent_kernels();
}  // namespace mla::fused::latent

namespace mla::gqa {
std::vector<mla_kernel> splitk_kernels();
std::vector<mla_kernel> persistent_kernels();
std::vector<mla_kernel> verify_kernels();
}  // namespace mla::gqa

namespace mla::cublas {
std::vector<mla_kernel> bmm_kernels();
}  // namespace mla::cublas
