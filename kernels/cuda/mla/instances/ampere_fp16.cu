#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/cache_half.cuh"

namespace mla::fused::latent {

std::vector<Variant> ampere_fp16() { return ampere_variants<HalfCache<MLA_KV_FP16>>(); }

}  // namespace mla::fused::latent
