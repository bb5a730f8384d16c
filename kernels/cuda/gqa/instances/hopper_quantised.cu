#include "kernels/cuda/gqa/attention.cuh"

namespace mla::gqa {

std::vector<Variant> hopper_quantised() {
  using Widening = fused::HardwareWidening;
  return variants_of<Path::kHopper, Fp8Cache<Widening>, Int4Fp8Cache<Widening>>();
}

}  // namespace mla::gqa
