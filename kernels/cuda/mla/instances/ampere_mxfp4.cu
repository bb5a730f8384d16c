#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/cache_mxfp4.cuh"

namespace mla::fused::latent {

std::vector<Variant> ampere_mxfp4() { return ampere_variants<Mxfp4Cache>(); }

}  // namespace mla::fused::latent
