#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/cache_mxfp4.cuh"

namespace mla::fused::latent {

std::vector<Variant> hopper_mxfp4() { return hopper_variants<Mxfp4Cache>(); }

}  // namespace mla::fused::latent
