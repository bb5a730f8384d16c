#include "kernels/cuda/gqa/attention.cuh"

namespace mla::gqa {

std::vector<Variant> ampere_half() { return variants_of<Path::kAmpere, Bf16Cache, Fp16Cache>(); }

}  // namespace mla::gqa
