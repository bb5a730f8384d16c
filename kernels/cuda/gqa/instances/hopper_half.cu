#include "kernels/cuda/gqa/attention.cuh"

namespace mla::gqa {

std::vector<Variant> hopper_half() { return variants_of<Path::kHopper, Bf16Cache, Fp16Cache>(); }

}  // namespace mla::gqa
