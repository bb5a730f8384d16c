#include "dispatch/api/padding.hpp"

#include "kernels/cuda/common/padding.hpp"
#include "kernels/hip/families.hpp"

namespace mla::api {

void prepare_padding(const mla_device_info& device) {
  if (device.backend == MLA_BACKEND_HIP) hip::load_padding(device.index);
#ifdef MLA_WITH_CUDA
  if (device.backend == MLA_BACKEND_CUDA) gpu_padding::load();
#endif
}

void clear_padding(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors,
                   void* stream) {
  const Padding padding = Padding::of(sequences, tensors, config.step.batch, config.step.q_len,
                                      config.geometry.heads, config.geometry.v_dim);
  if (!padding.may_exist()) return;
  if (config.device.backend == MLA_BACKEND_CPU) padding.clear(0, 1, 0, 1);
  if (config.device.backend == MLA_BACKEND_HIP) hip::enqueue_padding(config.device.index, padding, stream);
#ifdef MLA_WITH_CUDA
  if (config.device.backend == MLA_BACKEND_CUDA) gpu_padding::enqueue(padding, stream);
#endif
}

}  // namespace mla::api
