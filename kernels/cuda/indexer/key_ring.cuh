// A warp's own ring of keys, 16 at a time. No warp waits for another to fill it.
#pragma once

#include "kernels/cuda/common/page_list.cuh"
#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/common/ptx/mma.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/indexer/arguments.hpp"

namespace mla::gpu_indexer {

inline constexpr int kSliceKeys = 16;
inline constexpr int kTileKeys = kScoringThreads / 32 * kSliceKeys;  // a slice for each warp
inline constexpr int kStages = 3;

struct alignas(128) KeyStages {
  uint8_t codes[kStages][kSliceKeys * kKeyBytes];  // Chunk c of row r is in place c ^ r % 8.
  float scales[kStages][kSliceKeys];
};

struct Slice {
  uint32_t words[kKeyBytes / 32][4];
  float scale;  // of key lane / 4, or in an odd lane of the one eight further
};

// The shuffle tells the compiler that all lanes have the same.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(ptx::kAllLanes, value, 0); }

class KeyRing {
 public:
  // For the keys of a sequence from `begin` to `end`.
  __device__ KeyRing(const Arguments& args, KeyStages& stages, int sequence, int begin, int end)
      : args_(args), stages_(stages), key_(begin + uniform(threadIdx.x / 32) * kSliceKeys), end_(end) {
    pages_.open(args.sequences, sequence);
    uint32_t pages[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) pages[i] = slot_of(key_ + i * kTileKeys).page;
    next_page_ = slot_of(key_ + kStages * kTileKeys).page;
#pragma unroll
    for (int i = 0; i < kStages; ++i) copy(i, pages[i]);
  }

  // Keys past the end are anything.
  __device__ Slice take() {
    const uint32_t lane = threadIdx.x % 32;
    ptx::wait_for_committed_copies<kStages - 1>();
    __syncwarp();
    Slice slice;
    const uint32_t row = ptx::shared_address(stages_.codes[stage_]) + lane % 16 * kKeyBytes;
#pragma unroll
    for (int block = 0; block < kKeyBytes / 32; ++block)
      ptx::load_matrices<false>(row + ((2 * block + lane / 16) ^ lane % 8) * 16, slice.words[block]);
    slice.scale = stages_.scales[stage_][lane / 4 + lane % 2 * 8];
    __syncwarp();
    copy(stage_, next_page_);
    next_page_ = slot_of(key_).page;
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
    return slice;
  }

 private:
  __device__ Slot slot_of(int key) const { return pages_.slot_of(args_, min(key, end_ - 1)); }

  // `page` is that of the slice's first key.
  __device__ void copy(int stage, uint32_t page) {
    if (key_ < end_ && args_.page_size.value % kSliceKeys == 0) {
      const int offset = key_ - args_.page_size.quotient(key_) * args_.page_size.value + threadIdx.x % 32 / 8;
#pragma unroll
      for (int first = 0; first < kSliceKeys; first += 4) copy_codes(stage, first, {page, offset}, first);
      if (threadIdx.x % 32 < kSliceKeys)
        copy_scale(stage, {page, offset + static_cast<int>(threadIdx.x % 32 - threadIdx.x % 32 / 8)});
    } else if (key_ < end_) {
#pragma unroll 1
      for (int first = 0; first < kSliceKeys; first += 4)
        copy_codes(stage, first, slot_of(key_ + first + threadIdx.x % 32 / 8), 0);
      if (threadIdx.x % 32 < kSliceKeys) copy_scale(stage, slot_of(key_ + threadIdx.x % 32));
    }
    ptx::commit_copies();
    key_ += kTileKeys;
  }

  __device__ const uint8_t* page_of(Slot slot) const { return slot_address(args_.tensors.k, {slot.page, 0}); }

  // Four rows from `first` on, eight lanes to each. A lane's key is `further` rows on from `slot`.
  __device__ void copy_codes(int stage, int first, Slot slot, int further) const {
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t own =
        ptx::shared_address(stages_.codes[stage]) + lane / 8 * kKeyBytes + (lane % 8 ^ lane / 8) * 16;
    ptx::copy_16_async((own ^ first % 8 * 16) + first * kKeyBytes,
                       page_of(slot) + (slot.offset * kKeyBytes + lane % 8 * 16) + further * kKeyBytes, 16,
                       ptx::l2_policy(true));
  }

  __device__ void copy_scale(int stage, Slot slot) const {
    ptx::copy_4_async(ptx::shared_address(&stages_.scales[stage][threadIdx.x % 32]),
                      page_of(slot) + args_.scales_offset + 4 * slot.offset, 4);
  }

  const Arguments& args_;
  KeyStages& stages_;
  fused::PageList pages_;
  int key_;  // the first of the next slice to copy
  int end_;
  uint32_t next_page_;
  int stage_ = 0;
};

}  // namespace mla::gpu_indexer
