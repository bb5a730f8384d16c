// A CTA's exact choice of the largest grades. Histograms find the least chosen one, eleven bits at a time and
// usually in two passes. One more pass lists the chosen in their order, so the list is the same on every run.
#pragma once

#include "kernels/cuda/indexer/arguments.hpp"
#include "kernels/cuda/indexer/block_sums.cuh"

namespace mla::gpu_indexer {

struct SelectMemory {
  static constexpr int kDigitBits = 11;
  static constexpr int kMostChosen = 4096;  // A longer list goes through global memory.

  int counts[(1 << kDigitBits) + 1];  // The last takes what is out of the running, which saves a branch.
  int32_t chosen[kMostChosen];
  WarpSums sums[2];
  uint32_t digit;
  int wanted;  // among the values with that digit
  int spare;   // how many more there are
  bool is_last;
};

template <int Threads>
class RadixSelect {
  static constexpr int kChunk = Threads * kThreadGrades;
  static constexpr int kVectors = kThreadGrades / kVectorGrades;
  static constexpr int kBins = 1 << SelectMemory::kDigitBits;
  static constexpr int kOwnBins = kBins / Threads;

 public:
  __device__ RadixSelect(SelectMemory& memory, const uint32_t* grades, int count)
      : memory_(memory), grades_(grades), count_(count) {
    read(0);
  }

  // Writes the indices of the `wanted` largest. Of equal grades the first are taken. It ends with a barrier.
  __device__ void choose(int wanted, int32_t* chosen) {
#pragma unroll
    for (int i = 0; i < kOwnBins; ++i) memory_.counts[threadIdx.x + i * Threads] = 0;
    __syncthreads();
    const Bound grade = least_of_largest(wanted, [](uint32_t own, int /*index*/) { return own; });
    Bound turn{};  // among equal grades
    if (grade.spare > 0) {
      turn = least_of_largest(grade.wanted, [&](uint32_t own, int index) {
        return own == grade.least ? ~static_cast<uint32_t>(index) : 0;
      });
    }
    int listed = 0;
    for_each_chunk(
        [&](int first) { listed += list(first, marks_of(first, grade.least, turn.least), chosen + listed); });
    __syncthreads();
  }

 private:
  struct Bound {
    uint32_t least;
    int wanted;  // of the values that equal it
    int spare;
  };

  __device__ static int index_of(int first, int place) {
    return first + threadIdx.x / 32 * (32 * kThreadGrades) + place / kVectorGrades * (32 * kVectorGrades) +
           threadIdx.x % 32 * kVectorGrades + place % kVectorGrades;
  }

  __device__ bool warp_has_grades(int first) const {
    return first + static_cast<int>(threadIdx.x / 32) * (32 * kThreadGrades) < count_;
  }

  // What is past the end is 0, and so below every grade.
  __device__ void read(int first) {
#pragma unroll
    for (int i = 0; i < kThreadGrades; i += kVectorGrades) {
      const int index = index_of(first, i);
      reinterpret_cast<uint4&>(own_[i]) =
          index < count_ ? *reinterpret_cast<const uint4*>(grades_ + index) : uint4{};
    }
    if (count_ % kVectorGrades == 0 || first + kChunk < count_) return;
#pragma unroll
    for (int i = 0; i < kThreadGrades; ++i) own_[i] = index_of(first, i) < count_ ? own_[i] : 0;
  }

  template <typename Body>
  __device__ void for_each_chunk(Body&& body) {
#pragma unroll 1
    for (int first = 0; first < count_; first += kChunk) {
      body(first);
      if (count_ > kChunk) read(first + kChunk < count_ ? first + kChunk : 0);
    }
  }

  // With no spare value, the bound's last bits may be left as zeros.
  template <typename Value>
  __device__ Bound least_of_largest(int wanted, Value&& value_of) {
    Bound bound{0, wanted, 1};
#pragma unroll 1
    for (int known = 0; known < 32 && bound.spare > 0; known += SelectMemory::kDigitBits) {
      const int shift = max(32 - known - SelectMemory::kDigitBits, 0);
      const uint32_t bins = 1U << min(32 - known, SelectMemory::kDigitBits);
      for_each_chunk([&](int first) {
        if (!warp_has_grades(first)) return;
#pragma unroll
        for (int i = 0; i < kThreadGrades; ++i) {
          const uint32_t digit = (value_of(own_[i], index_of(first, i)) ^ bound.least) >> shift;
          atomicAdd(&memory_.counts[digit < bins ? digit : kBins], 1);
        }
      });
      __syncthreads();
      find_digit(bound.wanted);
      bound = {bound.least | memory_.digit << shift, memory_.wanted, memory_.spare};
    }
    return bound;
  }

  // Also clears the counts.
  __device__ void find_digit(int wanted) {
    const int top = kBins - 1 - threadIdx.x * kOwnBins;
    int counts[kOwnBins];
    int own = 0;
#pragma unroll
    for (int i = 0; i < kOwnBins; ++i) {
      own += counts[i] = memory_.counts[top - i];
      memory_.counts[top - i] = 0;
    }
    const int in_warp = sum_up_to_lane(own);
    wanted -= memory_.sums[0].add<Threads>(in_warp).before + in_warp - own;
#pragma unroll
    for (int i = 0; i < kOwnBins; wanted -= counts[i++]) {
      if (wanted <= 0 || wanted > counts[i]) continue;
      memory_.digit = top - i;
      memory_.wanted = wanted;
      memory_.spare = counts[i] - wanted;
    }
    __syncthreads();
  }

  // A bit for each of this thread's grades that is chosen.
  __device__ uint32_t marks_of(int first, uint32_t least, uint32_t least_turn) const {
    uint32_t marks = 0;
    if (!warp_has_grades(first)) return 0;
#pragma unroll
    for (int i = 0; i < kThreadGrades; ++i) marks |= own_[i] >= least ? 1 << i : 0;
    if (__builtin_expect(least_turn == 0, 1)) return marks;
#pragma unroll
    for (int i = 0; i < kThreadGrades; ++i) {
      if (own_[i] == least && ~static_cast<uint32_t>(index_of(first, i)) < least_turn) marks ^= 1 << i;
    }
    return marks;
  }

  // Returns how many it listed. A byte of the counts belongs to each of a lane's vectors.
  __device__ int list(int first, uint32_t marks, int32_t* chosen) {
    uint32_t counts = 0;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) counts |= __popc(marks >> kVectorGrades * i & 15) << 8 * i;
    const uint32_t up_to_lane = sum_up_to_lane(counts);
    const uint32_t in_warp = __shfl_sync(ptx::kAllLanes, up_to_lane, 31);
    const WarpSums::Result sums =
        memory_.sums[first / kChunk % 2].template add<Threads>(__dp4a(in_warp, 0x01010101U, 0U));
    const uint32_t before_lane = up_to_lane - counts;
    for (uint32_t left = marks; left != 0; left &= left - 1) {
      const int mark = __ffs(left) - 1;
      const int vector = mark / kVectorGrades;
      const int before_vector = __dp4a(in_warp, 0x00010101U >> (24 - 8 * vector), sums.before + 0U);
      const int in_vector = __popc((marks ^ left) >> kVectorGrades * vector);
      chosen[before_vector + (before_lane >> 8 * vector & 0xFF) + in_vector] = index_of(first, mark);
    }
    __syncwarp();
    return sums.all;
  }

  SelectMemory& memory_;
  const uint32_t* grades_;
  int count_;
  alignas(16) uint32_t own_[kThreadGrades];
};

}  // namespace mla::gpu_indexer
