#include "device/cuda_check.hpp"
#include "kernels/cuda/common/padding.hpp"

namespace mla::gpu_padding {
namespace {

constexpr int kWarps = 8;
constexpr int kMostCtas = 256;

__global__ void clear_padding(const Padding padding) {
  padding.clear(blockIdx.x * kWarps + threadIdx.x / 32, gridDim.x * kWarps, threadIdx.x % 32, 32);
}

}  // namespace

void load() {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, clear_padding), "loading a kernel");
}

void enqueue(const Padding& padding, void* stream) {
  const int ctas = lesser(padding.rows * padding.heads / kWarps + 1, kMostCtas);
  clear_padding<<<ctas, 32 * kWarps, 0, static_cast<cudaStream_t>(stream)>>>(padding);
  check_cuda(cudaGetLastError(), "clearing padded rows");
}

}  // namespace mla::gpu_padding
