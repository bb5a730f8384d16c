#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/cache_half.cuh"

namespace mla::fused::latent {

std::vector<Variant> hopper_bf16() { return hopper_variants<HalfCache<MLA_KV_BF16>>(); }

}  // namespace mla::fused::latent
