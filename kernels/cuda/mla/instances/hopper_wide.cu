#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/wide/score_warps.cuh"
#include "kernels/cuda/mla/wide/value_warps.cuh"

namespace mla::fused::latent {
namespace {

template <typename S>
Variant alone() {
  return variant_of<S, wide::ScoreWarps<S>, wide::ValueWarps<S>>();
}

template <typename S>
Variant with_narrow_form() {
  return either_variant_of<S, wide::ScoreWarps<S>, wide::ValueWarps<S>>();
}

}  // namespace

std::vector<Variant> hopper_wide() {
  using Bf16Shape = wide::Shape<MLA_KV_BF16>;
  using Fp16Shape = wide::Shape<MLA_KV_FP16>;
  return {alone<Bf16Shape>(),
          with_narrow_form<Bf16Shape>(),
          alone<Fp16Shape>(),
          with_narrow_form<Fp16Shape>(),
          alone<wide::Shape<MLA_KV_BF16, Layers::kWithExtras>>(),
          alone<wide::Shape<MLA_KV_BF16, Layers::kSparse>>()};
}

}  // namespace mla::fused::latent
