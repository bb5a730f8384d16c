#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/lists/cache_packed.cuh"

namespace mla::fused::latent {

std::vector<Variant> ampere_lists() {
  return {ampere_list_variant<Dsv32Cache<SoftwareWidening>, 576>(),
          ampere_list_variant<Dsv4Cache<SoftwareWidening>, 512>(),
          ampere_list_variant<Fp8Cache<SoftwareWidening>, 576>(),
          ampere_list_variant<HalfCache<MLA_KV_BF16>, 576>(),
          ampere_list_variant<HalfCache<MLA_KV_FP16>, 576>()};
}

}  // namespace mla::fused::latent
