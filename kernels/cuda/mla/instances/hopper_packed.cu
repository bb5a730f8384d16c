#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/lists/cache_packed.cuh"

namespace mla::fused::latent {

std::vector<Variant> hopper_packed() {
  std::vector<Variant> variants;
  add_hopper_variants<Layers::kSparse, Dsv32Cache<HardwareWidening>, 576, 16, 32, 64>(variants);
  add_hopper_variants<Layers::kSparse, Dsv4Cache<HardwareWidening>, 512, 16, 32, 64>(variants);
  return variants;
}

}  // namespace mla::fused::latent
