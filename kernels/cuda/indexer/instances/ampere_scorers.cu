#include "kernels/cuda/indexer/scoring_kernel.cuh"

namespace mla::gpu_indexer {

std::vector<Scorer> ampere_scorers() {
  return {scorer_of<ptx::WarpEngine, WidenedOperands<fused::SoftwareWidening>, 32>()};
}

}  // namespace mla::gpu_indexer
