// The attention kernels for GQA with lists of blocks.
#include "kernels/hip/fused/attention.hpp"

namespace mla::hip::MLA_GFX {

MLA_HIP_BLOCK_VARIANTS(MLA_HIP_ATTENTION_KERNEL)

}  // namespace mla::hip::MLA_GFX
