// `bmm` on cuBLAS.
#include "device/cuda_check.hpp"
#include "kernels/common/bmm_schedule.hpp"
#include "kernels/cuda/bmm/stages.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::cublas {
namespace {

// cuBLAS 12.6 to 13.1 overflow where the bytes of a row, here one of fp32 scores, do not fit an int32.
constexpr int kMostCapacity = (1 << 29) - 8;

struct Bmm : BmmSchedule<Stages> {
  static void available(const mla_device_info& device) {
    require(device.arch >= 80, "needs sm_80 or later, and this GPU is sm_{}", device.arch);
    load_library();
  }

  static void prepare(const mla_device_info& device) {
    const CurrentGpu gpu(device.index);
    create_handle(device.index);
    Stages::load();
  }

  static std::vector<Params> propose(const mla_config& /*config*/, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals{pinned};
    vary(proposals, &Params::pass_mib, exhaustive ? std::vector{1024, 128, 24} : std::vector{1024});
    return proposals;
  }

  static void check(const mla_config& config, const Params& params) {
    require(config.step.kv_capacity <= kMostCapacity, "takes at most {} tokens a sequence", kMostCapacity);
    BmmSchedule::check(config, params);
  }
};

}  // namespace

std::vector<mla_kernel> bmm_kernels() {
  return {Described<Bmm>::as("bmm_cublas", kCudaBmmHash, MLA_BACKEND_CUDA,
                             "mla gqa q_bf16 q_fp16 bf16 fp16 fp8 mxfp4 window soft_cap sinks chunk "
                             "non_causal cp_size cp_rank cp_interleave q_len_16 head_scales",
                             MLA_KERNEL_SIZED_BY_CAPACITY)};
}

}  // namespace mla::cublas
