#include <algorithm>
#include <cmath>
#include <map>

#include "device/cuda_check.hpp"
#include "kernels/cuda/common/ptx/global.cuh"
#include "slowed.hpp"

namespace mla {
namespace {

constexpr double kCyclesPerMicrosecond = 1900;  // A first guess is enough, since its result is measured.
constexpr int kCalls = 16;

__global__ void linger(int64_t cycles) {
  ptx::follow_previous_kernel();
  for (const int64_t start = clock64(); clock64() - start < cycles;) {
  }
}

// Launched early, like the kernels around it, so that it adds little beyond its cycles.
void enqueue_linger(double microseconds, const mla_device_info& device, cudaStream_t stream) {
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(1), dim3(1), 0, stream, &early, device.arch >= 90 ? 1U : 0U};
  check_cuda(cudaLaunchKernelEx(&config, linger, static_cast<int64_t>(microseconds * kCyclesPerMicrosecond)),
             "launching the slowdown");
}

double time_in_graph_us(const std::function<void()>& call, cudaStream_t stream) {
  const auto check = [](cudaError_t code) { check_cuda(code, "sizing the slowdown"); };
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int index = 0; index < kCalls; ++index) call();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&instance, graph, 0));
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  float best_ms = INFINITY;
  for (int attempt = 0; attempt < 3; ++attempt) {
    check(cudaGraphLaunch(instance, stream));  // It holds the stream while the timed replay is enqueued.
    check(cudaEventRecord(start, stream));
    check(cudaGraphLaunch(instance, stream));
    check(cudaEventRecord(stop, stream));
    check(cudaEventSynchronize(stop));
    float elapsed_ms = 0;
    check(cudaEventElapsedTime(&elapsed_ms, start, stop));
    best_ms = std::min(best_ms, elapsed_ms);
  }
  check(cudaEventDestroy(stop));
  check(cudaEventDestroy(start));
  check(cudaGraphExecDestroy(instance));
  check(cudaGraphDestroy(graph));
  return 1e3 * best_ms / kCalls;
}

// How long to spin, given that the launch costs something too. Negative where that alone is too much. The
// cache is warm here, so any error makes the slowdown smaller than was asked for.
double size_linger_us(const std::function<void()>& call, double share, const mla_device_info& device,
                      cudaStream_t stream) {
  call();
  enqueue_linger(0, device, stream);  // Both load their code outside the capture.
  const double plain_us = time_in_graph_us(call, stream);
  const double guess_us = share * plain_us;
  const auto slowed = [&] {
    call();
    enqueue_linger(guess_us, device, stream);
  };
  return guess_us - (time_in_graph_us(slowed, stream) - (1 + share) * plain_us);
}

}  // namespace

void stretch_on_gpu(const std::function<void()>& call, double share, const std::string& work,
                    const mla_device_info& device, void* stream) {
  static std::map<std::string, double> lingers_us;
  const auto cuda_stream = static_cast<cudaStream_t>(stream);
  if (!lingers_us.contains(work)) lingers_us[work] = size_linger_us(call, share, device, cuda_stream);
  call();
  if (lingers_us.at(work) >= 0) enqueue_linger(lingers_us.at(work), device, cuda_stream);
}

}  // namespace mla
