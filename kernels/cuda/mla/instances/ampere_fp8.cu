#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/mla/attention.cuh"

namespace mla::fused::latent {

std::vector<Variant> ampere_fp8() { return ampere_variants<Fp8Cache<SoftwareWidening>>(); }

}  // namespace mla::fused::latent
