#include "device/cuda_check.hpp"
#include "harness/probes/probes.hpp"
#include "kernels/cuda/common/ptx/global.cuh"

namespace mla {
namespace {

constexpr int kThreads = 512;

__global__ void __launch_bounds__(kThreads) fill_blocks(const Fill job) {
  const int blocks = job.row_blocks();
  for (int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x; item < job.rows() * blocks;
       item += gridDim.x * kThreads) {
    job.write(item / blocks, item % blocks, item % blocks + 1);
  }
}

// The spans end to end, in 16-byte words.
struct Reading {
  const uint4* starts[3];
  int64_t ends[3];
  bool evict_first;
  uint32_t* sink;
};

__device__ __forceinline__ uint32_t fold_words(const Reading& reading, uint64_t policy) {
  constexpr int kInFlight = 4;
  uint32_t folded = 0;
  for (int64_t first = int64_t{blockIdx.x} * kInFlight * kThreads + threadIdx.x; first < reading.ends[2];
       first += int64_t{gridDim.x} * kInFlight * kThreads) {
    uint4 words[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t index = first + i * kThreads;
      if (index < reading.ends[0]) {
        words[i] = ptx::load_streaming(reading.starts[0] + index, policy);
      } else if (index < reading.ends[2]) {
        words[i] = index < reading.ends[1] ? reading.starts[1][index - reading.ends[0]]
                                           : reading.starts[2][index - reading.ends[1]];
      }
    }
#pragma unroll
    for (const uint4& word : words) folded ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  return folded;
}

// Half a warp shares a row.
__device__ __forceinline__ uint32_t fold_rows(const ListedCache& cache, uint64_t policy) {
  constexpr int kSharers = 16;
  constexpr int kInFlight = 5;
  const auto row_words = static_cast<int>(cache.side.format.bytes() / sizeof(uint4));
  const int member = threadIdx.x % kSharers;
  const int stride = gridDim.x * (kThreads / kSharers);
  uint32_t folded = 0;
  int entry = (blockIdx.x * kThreads + threadIdx.x) / kSharers;
  for (int next = entry < cache.lists.width ? cache.index(0, entry) : 0; entry < cache.lists.width;
       entry += stride) {
    const Slot slot = cache.slot(next);
    if (entry + stride < cache.lists.width) next = cache.index(0, entry + stride);
    const auto* row = reinterpret_cast<const uint4*>(cache.side.codes_at(slot, 0));
    const uint8_t scale =
        member < cache.side.format.scale_bytes() ? cache.side.scales_at(slot, 0)[member] : 0;
    for (int first = member; first < row_words; first += kInFlight * kSharers) {
      uint4 words[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kSharers < row_words)
          words[i] = ptx::load_streaming(row + first + i * kSharers, policy);
      }
#pragma unroll
      for (const uint4& word : words) folded ^= word.x ^ word.y ^ word.z ^ word.w;
    }
    folded ^= scale;
  }
  return folded;
}

// The loads must seem to matter.
__device__ __forceinline__ void use(uint32_t folded, const Reading& reading) {
  if (folded == 0x600DF00D) *reading.sink = folded;
}

__global__ void __launch_bounds__(kThreads) read_words(const Reading reading) {
  use(fold_words(reading, ptx::l2_policy(reading.evict_first)), reading);
}

__global__ void __launch_bounds__(kThreads, 3)
    read_rows(const ListedCache first, const ListedCache second, const Reading reading) {
  const uint64_t policy = ptx::l2_policy(reading.evict_first);
  use(fold_rows(first, policy) ^ fold_rows(second, policy) ^ fold_words(reading, policy), reading);
}

__global__ void spin(int64_t cycles) {
  const int64_t end = clock64() + cycles;
  while (clock64() < end) {
  }
}

class CudaProbes final : public Probes {
 public:
  explicit CudaProbes(Device& device) : device_(device), sink_(device, sizeof(uint32_t)) {}

  void fill(const Fill& job) override {
    fill_blocks<<<8 * device_.info().units, kThreads, 0, stream()>>>(job);
    check_cuda(cudaGetLastError(), "generating inputs");
  }

  int read_ways() const override { return 4; }

  void read(const Spans& spans, int way) override {
    read_words<<<(way < 2 ? 4 : 2) * device_.info().units, kThreads, 0, stream()>>>(reading_of(spans, way));
    check_cuda(cudaGetLastError(), "launching the floor kernel");
  }

  void gather(const Gathered& rows, const Spans& spans, int way) override {
    read_rows<<<(way < 2 ? 3 : 2) * device_.info().units, kThreads, 0, stream()>>>(
        rows[0], rows[1], reading_of({Span{}, spans[1], spans[2]}, way));
    check_cuda(cudaGetLastError(), "launching the floor kernel");
  }

  void delay(int microseconds) override {
    constexpr int64_t kCyclesPerMicrosecond = 2000;
    spin<<<1, 1, 0, stream()>>>(microseconds * kCyclesPerMicrosecond);
    check_cuda(cudaGetLastError(), "launching the delay kernel");
  }

 private:
  Reading reading_of(const Spans& spans, int way) const {
    Reading reading{.evict_first = way % 2 == 1, .sink = sink_.data<uint32_t>()};
    int64_t words = 0;
    for (size_t i = 0; i < spans.size(); ++i) {
      reading.starts[i] = static_cast<const uint4*>(spans[i].data);
      reading.ends[i] = words += spans[i].bytes / sizeof(uint4);
    }
    return reading;
  }

  cudaStream_t stream() const { return static_cast<cudaStream_t>(device_.stream()); }

  Device& device_;
  Buffer sink_;
};

}  // namespace

std::unique_ptr<Probes> make_cuda_probes(Device& device) { return std::make_unique<CudaProbes>(device); }

}  // namespace mla
