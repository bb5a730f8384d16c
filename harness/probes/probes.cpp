#include "harness/probes/probes.hpp"

#include <algorithm>
#include <cstring>

namespace mla {
namespace {

constexpr size_t kLineBytes = 64;

// A byte of each line that it touches.
uint64_t touch_lines(const uint8_t* row, int64_t bytes) {
  uint64_t folded = bytes > 0 ? row[bytes - 1] : 0;
  for (int64_t byte = 0; byte < bytes; byte += kLineBytes) folded ^= row[byte];
  return folded;
}

class CpuProbes final : public Probes {
 public:
  void fill(const Fill& job) override {
#pragma omp parallel for schedule(dynamic, 256)
    for (int64_t row = 0; row < job.rows(); ++row) job.write(row, 0, job.row_blocks());
  }

  // With all threads, or with one, which is faster for a few bytes.
  int read_ways() const override { return 2; }

  void read(const Spans& spans, int way) override {
    uint64_t folded = 0;
#pragma omp parallel reduction(^ : folded) if (way == 0)
    for (const Span& span : spans) {
      // Memory moves in whole lines, so one word of each is all of it.
#pragma omp for nowait
      for (size_t line = 0; line < span.bytes / kLineBytes; ++line) {
        uint64_t word = 0;
        std::memcpy(&word, static_cast<const std::byte*>(span.data) + line * kLineBytes, sizeof word);
        folded ^= word;
      }
    }
    sink_ = folded;
  }

  void gather(const Gathered& rows, const Spans& spans, int way) override {
    uint64_t folded = 0;
#pragma omp parallel reduction(^ : folded) if (way == 0)
    for (const ListedCache& cache : rows) {
      const CacheSide& side = cache.side;
#pragma omp for nowait
      for (int entry = 0; entry < cache.lists.width; ++entry) {
        const Slot slot = cache.slot(cache.index(0, entry));
        folded ^= touch_lines(side.codes_at(slot, 0), side.format.bytes()) ^
                  touch_lines(side.scales_at(slot, 0), side.format.scale_bytes());
      }
    }
    sink_ = folded;
    read({Span{}, spans[1], spans[2]}, way);
  }

  void delay(int /*microseconds*/) override {}

 private:
  volatile uint64_t sink_ = 0;
};

}  // namespace

std::unique_ptr<Probes> make_probes(Device& device) {
  if (device.info().backend == MLA_BACKEND_HIP) return make_hip_probes(device);
#ifdef MLA_WITH_CUDA
  if (device.info().backend == MLA_BACKEND_CUDA) return make_cuda_probes(device);
#endif
  return std::make_unique<CpuProbes>();
}

}  // namespace mla
