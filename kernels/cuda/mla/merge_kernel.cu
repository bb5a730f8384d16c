#include "kernels/cuda/common/merge.cuh"
#include "kernels/cuda/mla/rows.cuh"
#include "kernels/cuda/mla/variant.hpp"

namespace mla::fused::latent {
namespace {

template <typename Args, int Panels>
__global__ void __launch_bounds__(kMergeThreads) merge_splits(const __grid_constant__ Args args) {
  merge_own_slices<Panels>(args, [&] { return cache_scale(args.kv_format, args.tensors); });
}

template <typename Args>
const void* merge_kernel_for(int v_dim) {
  return reinterpret_cast<const void*>(v_dim == 8 * kPanelColumns ? merge_splits<Args, 8>
                                                                  : merge_splits<Args, 4>);
}

}  // namespace

const void* merge_kernel(const Variant& variant) {
  return variant.has_extras ? merge_kernel_for<Arguments>(variant.v_dim)
                            : merge_kernel_for<Plain<Arguments>>(variant.v_dim);
}

}  // namespace mla::fused::latent
