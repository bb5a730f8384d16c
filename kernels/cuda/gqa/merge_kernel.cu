#include "kernels/cuda/gqa/shape.cuh"
#include "kernels/cuda/gqa/variant.hpp"

namespace mla::gqa {
namespace {

template <typename Args, int Dim>
__global__ void __launch_bounds__(fused::kMergeThreads) merge_splits(const __grid_constant__ Args args) {
  fused::merge_own_slices<Dim / fused::kPanelColumns>(
      args, [&] { return tensor_scale_of(args.kv_format, args.tensors.v_scale); });
}

template <typename Args>
const void* merge_kernel_for(int v_dim) {
  return reinterpret_cast<const void*>(v_dim == 64    ? merge_splits<Args, 64>
                                       : v_dim == 128 ? merge_splits<Args, 128>
                                       : v_dim == 256 ? merge_splits<Args, 256>
                                                      : merge_splits<Args, 512>);
}

}  // namespace

const void* merge_kernel(const Variant& variant) {
  return variant.has_extras ? merge_kernel_for<Arguments>(variant.v_dim)
                            : merge_kernel_for<fused::Plain<Arguments>>(variant.v_dim);
}

}  // namespace mla::gqa
