#pragma once

#include <vector>

#include "mla/kernel.h"

namespace mla::fused::latent {
std::vector<mla_kernel> splitk_kernels();
std::vector<mla_kernel> persistent_kernels();
std::vector<mla_kernel> sparse_kernels();
}  // namespace mla::fused::latent

namespace mla::gqa {
std::vector<mla_kernel> splitk_kernels();
std::vector<mla_kernel> persistent_kernels();
std::vector<mla_kernel> verify_kernels();
std::vector<mla_kernel> block_kernels();
}  // namespace mla::gqa

namespace mla::gpu_indexer {
std::vector<mla_kernel> kernels();
}  // namespace mla::gpu_indexer

namespace mla::cublas {
std::vector<mla_kernel> bmm_kernels();
}  // namespace mla::cublas
