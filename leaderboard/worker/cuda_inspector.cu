#include "device/cuda_check.hpp"
#include "leaderboard/worker/inspector.hpp"

namespace mla {
namespace {

constexpr int kThreads = 512;

// Each word is mixed with its place, so that the sum notices words that were only swapped.
__global__ void __launch_bounds__(kThreads)
    add_mixed_words(const uint32_t* words, int64_t count, unsigned long long* total) {
  unsigned long long sum = 0;
  for (int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x; index < count;
       index += int64_t{gridDim.x} * kThreads) {
    sum += mix(words[index], index);
  }
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

class CudaInspector final : public Inspector {
 public:
  explicit CudaInspector(Device& gpu) : Inspector(gpu), total_(gpu, sizeof(uint64_t)) {}

  void enqueue_copy(void* destination, const void* source, size_t bytes) override {
    check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream()),
               "keeping a result");
  }

  std::string digest(const std::vector<Span>& spans) override {
    device().fill(total_.data(), 0, total_.bytes());
    for (const Span& span : spans) {
      add_mixed_words<<<4 * device().info().units, kThreads, 0, stream()>>>(
          static_cast<const uint32_t*>(span.data), span.bytes / sizeof(uint32_t),
          total_.data<unsigned long long>());
      check_cuda(cudaGetLastError(), "reading the inputs back");
    }
    uint64_t total = 0;
    device().copy(&total, total_.data(), sizeof total);
    return std::to_string(total);
  }

 private:
  cudaStream_t stream() const { return static_cast<cudaStream_t>(device().stream()); }

  Buffer total_;
};

}  // namespace

std::unique_ptr<Inspector> make_cuda_inspector(Device& device) {
  return std::make_unique<CudaInspector>(device);
}

}  // namespace mla
