#include "kernels/cuda/gqa/shape.cuh"
#include "kernels/cuda/gqa/variant.hpp"

namespace mla::gqa {
namespace {

template <int Dim>
__global__ void __launch_bounds__(fused::kMergeThreads) merge_splits(const __grid_constant__ Arguments args) {
  fused::merge_own_slices<Dim / fused::kPanelColumns>(
      args, [&] { return tensor_scale_of(args.kv_format, args.tensors.v_scale); });
}

}  // namespace

const void* merge_kernel(int v_dim) {
  return reinterpret_cast<const void*>(v_dim == 64    ? merge_splits<64>
                                       : v_dim == 128 ? merge_splits<128>
                                       : v_dim == 256 ? merge_splits<256>
                                                      : merge_splits<512>);
}

}  // namespace mla::gqa
