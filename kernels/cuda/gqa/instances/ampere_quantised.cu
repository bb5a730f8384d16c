#include "kernels/cuda/gqa/attention.cuh"

namespace mla::gqa {

std::vector<Variant> ampere_quantised() {
  using Widening = fused::SoftwareWidening;
  return variants_of<Path::kAmpere, Fp8Cache<Widening>, Int4Fp8Cache<Widening>>();
}

}  // namespace mla::gqa
