#include "kernels/cuda/common/ptx/wgmma.cuh"
#include "kernels/cuda/indexer/scoring_kernel.cuh"

namespace mla::gpu_indexer {

std::vector<Scorer> hopper_scorers() {
  return {scorer_of<ptx::WarpgroupEngine, WidenedOperands<fused::HardwareWidening>, 32>(),
          scorer_of<ptx::WarpgroupEngine, WidenedOperands<fused::HardwareWidening>, 64>()};
}

std::vector<Scorer> hopper_fast_scorers() { return {scorer_of<ptx::WarpgroupEngine, CodedOperands, 64>()}; }

}  // namespace mla::gpu_indexer
