// Decides, without any chance of a hang, who merges which slice of a split sequence in the same launch.
//
// Each split merges one slice, which means waiting for the other splits' results. That is safe only once they
// all have an SM, and on a shared GPU some may not get one until others exit. So each split reports when it
// has issued its last load, after which nothing can block its result. A split that sees all reports merges
// its slice. One that waits too long abandons its slice and exits, and the last to report adopts it. A
// slice's bits are the same whoever merges it.
//
// A slot has two meeting words. The first slot's first word counts reports (low half) and abandoned slices
// (high half); the second words list those slices. Idle words are all ones, like the slots themselves.
#pragma once

#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/common/work.cuh"

namespace mla::fused {

inline constexpr uint32_t kVacant = 0xFFFFFFFF;

// A schedule's slot is one for each row tile. This is the first of those that this CTA's row tile uses.
template <typename Args>
__device__ __forceinline__ int64_t first_tile_slot(const Args& args, int first_slot, int splits) {
  return static_cast<int64_t>(first_slot) * args.schedule.row_tiles.value + cta_row_tile(args) * splits;
}

struct MergeJob {
  RowTile rows;
  int q_begin;
  int first_slot;
  int splits;
  int slice;    // this CTA's own, or -1 once abandoned
  int adopted;  // how many it merges for others

  MergeJob() = default;
  __device__ MergeJob(const Segment& segment, RowTile row_tile)
      : rows(row_tile),
        q_begin(segment.sequence.q_begin),
        first_slot(segment.first_slot),
        splits(segment.splits),
        slice(segment.split),
        adopted(0) {}
};

// One thread of a CTA reports and waits.
template <typename Args>
class Meeting {
 public:
  __device__ Meeting(const Args& args, MergeJob& job) : args_(args), job_(job) {}

  // Returns whether this was the last report.
  __device__ bool report() {
    const uint32_t before = atomicAdd(counts(), 1) + 1;
    if (before % kAbandoned + 1 != job_.splits) return false;
    ptx::store_coherent(counts(), kVacant);
    job_.adopted = before / kAbandoned;
    return true;
  }

  __device__ void await_reports() {
    const int64_t deadline = clock64() + kPatienceCycles;
    for (;;) {
      const uint32_t word = ptx::load_coherent(counts());
      if (word == kVacant || (word + 1) % kAbandoned == job_.splits) return;
      if (clock64() > deadline && atomicCAS(counts(), word, word + kAbandoned) == word) {
        ptx::store_coherent(list_entry((word + 1) / kAbandoned), job_.slice);
        job_.slice = -1;
        return;
      }
    }
  }

  // Any thread may ask. One puts the entry back when all have read it.
  __device__ int abandoned_slice(int index) const {
    uint32_t slice = kVacant;
    while (slice == kVacant) slice = ptx::load_coherent(list_entry(index));
    return slice;
  }

  __device__ void vacate_entry(int index) const { ptx::store_coherent(list_entry(index), kVacant); }

 private:
  static constexpr uint32_t kAbandoned = 1 << 16;
  static constexpr int64_t kPatienceCycles = 200000;  // about 100 us

  __device__ uint32_t* counts() const {
    return args_.partials.meetings + 2 * first_tile_slot(args_, job_.first_slot, job_.splits);
  }
  __device__ uint32_t* list_entry(int index) const { return counts() + 2 * index + 1; }

  const Args& args_;
  MergeJob& job_;
};

}  // namespace mla::fused
