#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/wide/score_warps.cuh"
#include "kernels/cuda/mla/wide/value_warps.cuh"

namespace mla::fused::latent {
namespace {

template <mla_kv_format Format>
void add_variants(std::vector<Variant>& variants) {
  using S = wide::Shape<Format>;
  for (Variant variant : {variant_of<S, wide::ScoreWarps<S>, wide::ValueWarps<S>>(),
                          either_variant_of<S, wide::ScoreWarps<S>, wide::ValueWarps<S>>()}) {
    variant.converts_query = false;
    variants.push_back(variant);
  }
}

}  // namespace

std::vector<Variant> hopper_wide() {
  std::vector<Variant> variants;
  add_variants<MLA_KV_BF16>(variants);
  add_variants<MLA_KV_FP16>(variants);
  return variants;
}

}  // namespace mla::fused::latent
