#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/indexer/choice.cuh"

namespace mla::gpu_indexer {
namespace {

// The lengths are older than the kernel before, so it reads them before it waits.
__global__ void __launch_bounds__(kChoosingThreads) choose_keys(const __grid_constant__ Arguments args) {
  __shared__ SelectMemory memory;
  const int rows = args.batch * args.q_len;
  const int part = blockIdx.x / rows;
  const int row = blockIdx.x % rows;
  const Sequence sequence = read_sequence(args.sequences, args.page_size.value, args.q_len, row / args.q_len);
  const TokenChoice<kChoosingThreads> choice(args, memory, sequence, row % args.q_len);
  const bool has_work = row % args.q_len < sequence.q_len && part < choice.parts();
  // One CTA waits in any case, or this kernel could end before that one.
  if (has_work || blockIdx.x == 0) ptx::follow_previous_kernel();
  if (has_work) choice.choose(part);
}

}  // namespace

const void* choosing_kernel() { return reinterpret_cast<const void*>(choose_keys); }

}  // namespace mla::gpu_indexer
