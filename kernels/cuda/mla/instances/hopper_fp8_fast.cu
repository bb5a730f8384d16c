#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/mla/attention.cuh"

namespace mla::fused::latent {

std::vector<Variant> hopper_fp8_fast() { return hopper_variants<Fp8QueryCache>(); }

}  // namespace mla::fused::latent
