#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/cache_half.cuh"

namespace mla::fused::latent {

std::vector<Variant> hopper_lists() {
  std::vector variants = hopper_list_variants<Fp8Cache<HardwareWidening>, 576, 16, 32, 64>();
  for (const Variant& variant : hopper_list_variants<HalfCache<MLA_KV_BF16>, 576, 16, 32>())
    variants.push_back(variant);
  return variants;
}

}  // namespace mla::fused::latent
