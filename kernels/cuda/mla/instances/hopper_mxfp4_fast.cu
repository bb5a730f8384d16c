#include "kernels/cuda/mla/attention.cuh"
#include "kernels/cuda/mla/fast_mxfp4/score_warps.cuh"
#include "kernels/cuda/mla/fast_mxfp4/value_warps.cuh"

namespace mla::fused::latent {
namespace {

template <int QkDim, int VDim>
Variant variant_for() {
  using S = fast_mxfp4::Shape<QkDim, VDim>;
  return variant_of<S, fast_mxfp4::ScoreWarps<S>, fast_mxfp4::ValueWarps<S>>();
}

}  // namespace

std::vector<Variant> hopper_mxfp4_fast() { return {variant_for<576, 512>(), variant_for<320, 256>()}; }

}  // namespace mla::fused::latent
