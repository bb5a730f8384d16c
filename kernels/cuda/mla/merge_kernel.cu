#include "kernels/cuda/common/merge.cuh"
#include "kernels/cuda/mla/rows.cuh"
#include "kernels/cuda/mla/variant.hpp"

namespace mla::fused::latent {
namespace {

template <int Panels>
__global__ void __launch_bounds__(kMergeThreads) merge_splits(const __grid_constant__ Arguments args) {
  merge_own_slices<Panels>(args, [&] { return cache_scale(args.kv_format, args.tensors); });
}

}  // namespace

const void* merge_kernel(int v_dim) {
  return reinterpret_cast<const void*>(v_dim == 8 * kPanelColumns ? merge_splits<8> : merge_splits<4>);
}

}  // namespace mla::fused::latent
