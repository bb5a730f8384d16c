#include "kernels/cuda/common/cache_fp8.cuh"
#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/cache_half.cuh"

namespace mla::fused::latent {

// With other formats and dims, the sm_80 path serves such layers.
std::vector<Variant> hopper_extras() {
  std::vector<Variant> variants;
  add_hopper_variants<Layers::kWithExtras, Fp8Cache<HardwareWidening>, 576, 16, 32, 64>(variants);
  add_hopper_variants<Layers::kWithExtras, HalfCache<MLA_KV_BF16>, 576, 16, 32>(variants);
  return variants;
}

}  // namespace mla::fused::latent
