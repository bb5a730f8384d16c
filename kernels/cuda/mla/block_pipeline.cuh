#pragma once

#include "kernels/cuda/common/ptx/mma.cuh"

namespace mla::fused::latent {

struct Nothing {
  __device__ void operator()(int /*block*/) const {}
};

// Reads, decodes and multiplies `Blocks` blocks, `Batch` at a time. While the tensor cores work on one batch,
// the next is decoded and the one after it is read. All products are complete on return. `before` gets the
// first block of each batch, when that is ready to be multiplied.
template <typename Engine, int Blocks, int Batch, int FragmentsEach, bool HasSpareRegisters, typename Read,
          typename Multiply, typename Before = Nothing>
__device__ __forceinline__ void multiply_blocks(Read&& read, Multiply&& multiply, Before&& before = {}) {
  static_assert(Blocks % Batch == 0);
  decltype(read(0)) raw[Batch];
  // What needs no decoding is read straight into the fragments.
  constexpr bool kReadsAhead = HasSpareRegisters && sizeof(raw[0]) < 2 * sizeof(ptx::Fragment);
#pragma unroll
  for (int i = 0; kReadsAhead && i < Batch; ++i) raw[i] = read(i);
#pragma unroll
  for (int first = 0; first < Blocks; first += Batch) {
    ptx::Fragment fragments[Batch][FragmentsEach];
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      if (!kReadsAhead) raw[i] = read(first + i);
      raw[i].decode(fragments[i]);
      if (kReadsAhead && first + Batch < Blocks) raw[i] = read(first + Batch + i);
    }
#pragma unroll
    for (auto& block : fragments) {
#pragma unroll
      for (auto& fragment : block) ptx::pin(fragment);
    }
    before(first);
    Engine::begin();
#pragma unroll
    for (int i = 0; i < Batch; ++i) multiply(first + i, fragments[i]);
    Engine::commit();
    Engine::template wait<1>();
  }
  Engine::template wait<0>();
}

}  // namespace mla::fused::latent
