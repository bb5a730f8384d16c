#include "kernels/cuda/gqa/attention.cuh"

namespace mla::gqa {
namespace {

template <int QkDim, int VDim, typename Cache>
Variant with_extras() {
  return variant_of<Shape<Path::kHopper, Cache, Layers::kWithExtras, QkDim, VDim>>();
}

template <typename... Caches>
std::vector<Variant> in_each_size() {
  return {with_extras<64, 64, Caches>()..., with_extras<128, 128, Caches>()...,
          with_extras<192, 128, Caches>()..., with_extras<256, 256, Caches>()...};
}

}  // namespace

std::vector<Variant> hopper_extras() { return in_each_size<Bf16Cache, Fp8Cache<fused::HardwareWidening>>(); }

}  // namespace mla::gqa
