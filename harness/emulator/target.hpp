// Every kernel, for the target that MLA_ARCH names.
#pragma once

#include "harness/emulator/instructions.hpp"

// They use the instructions above.
#include "harness/probes/probes.hip"
#include "kernels/hip/bmm/stages.hip"
#include "kernels/hip/fused/blocks.hip"
#include "kernels/hip/fused/grouped.hip"
#include "kernels/hip/fused/latent.hip"
#include "kernels/hip/fused/ring.hip"
#include "kernels/hip/fused/schedule.hip"
#include "kernels/hip/fused/sparse.hip"
#include "kernels/hip/indexer/indexer.hip"
#include "kernels/hip/quantise/rows.hip"
#include "kernels/hip/ranks/ranks.hip"
#include "kernels/hip/self_test/forms.hip"

mla::hip::emulator::Kernels& mla::hip::MLA_GFX::kernels() {
  static emulator::Kernels listed;
  return listed;
}
