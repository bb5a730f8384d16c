#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/lists/cache_packed.cuh"

namespace mla::fused::latent {

std::vector<Variant> hopper_packed() {
  std::vector variants = hopper_list_variants<Dsv32Cache<HardwareWidening>, 576, 16, 32, 64>();
  for (const Variant& variant : hopper_list_variants<Dsv4Cache<HardwareWidening>, 512, 16, 32, 64>())
    variants.push_back(variant);
  return variants;
}

}  // namespace mla::fused::latent
