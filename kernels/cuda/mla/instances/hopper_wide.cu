#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/wide/score_warps.cuh"
#include "kernels/cuda/mla/wide/value_warps.cuh"

namespace mla::fused::latent {
namespace {

template <typename S>
Variant wide_variant() {
  Variant variant = variant_of<S, wide::ScoreWarps<S>, wide::ValueWarps<S>>();
  variant.converts_query = false;
  return variant;
}

}  // namespace

std::vector<Variant> hopper_wide() {
  return {wide_variant<wide::Shape<MLA_KV_BF16>>(), wide_variant<wide::Shape<MLA_KV_FP16>>()};
}

}  // namespace mla::fused::latent
