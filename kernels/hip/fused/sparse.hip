// The attention kernels for sparse MLA.
#include "kernels/hip/fused/attention.hpp"

namespace mla::hip::MLA_GFX {

MLA_HIP_SPARSE_VARIANTS(MLA_HIP_ATTENTION_KERNEL)

}  // namespace mla::hip::MLA_GFX
