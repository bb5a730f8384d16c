// The attention kernels for MLA that only gfx950 can run.
#if MLA_ARCH == 950

#include "kernels/hip/fused/attention.hpp"
#include "kernels/hip/fused/ring.hpp"

namespace mla::hip::MLA_GFX {

MLA_HIP_RING_VARIANTS(MLA_HIP_ATTENTION_KERNEL)

}  // namespace mla::hip::MLA_GFX

#endif
