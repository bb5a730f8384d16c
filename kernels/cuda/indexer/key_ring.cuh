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

struct alignas(128) KeyStage {
  uint8_t codes[kSliceKeys * kKeyBytes];  // Chunk c of row r is in place c ^ r % 8.
  float scales[kSliceKeys];
};

using KeyStages = KeyStage[kStages];

struct Slice {
  ptx::Fragment words[kKeyBytes / 32];
  float scale;  // of key lane / 4, or in an odd lane of the one eight further
};

// The shuffle tells the compiler that all lanes have the same.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(ptx::kAllLanes, value, 0); }

// Hides how a value came about, so that the compiler keeps it and does not work it out again in every round.
__device__ __forceinline__ uint32_t kept(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Instructions limit the scoring, so what a round needs is worked out beforehand. `Whole` is for pages that
// hold whole slices.
template <bool Whole>
class KeyRing {
 public:
  // For the keys of a sequence from `begin` to `end`.
  __device__ KeyRing(const Arguments& args, KeyStages& stages, int sequence, int begin, int end)
      : args_(args), key_(begin + uniform(threadIdx.x / 32) * kSliceKeys), end_(end) {
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t first = ptx::shared_address(stages);
    written_ = kept(first + lane / 8 * kKeyBytes + (lane % 8 ^ lane / 8) * 16);
    read_ = kept(first + lane % 16 * kKeyBytes + (lane / 16 ^ lane % 8) * 16);
    scale_ = kept(first + offsetof(KeyStage, scales) + 4 * (lane / 4 + lane % 2 * 8));
    pages_.open(args.sequences, sequence);
    if constexpr (Whole) find_slices();
#pragma unroll
    for (int i = 0; i < kStages; ++i) refill();
  }

  // Keys past the end are anything.
  __device__ Slice take() const {
    ptx::wait_for_committed_copies<kStages - 1>();
    __syncwarp();
    Slice slice;
#pragma unroll
    for (int block = 0; block < kKeyBytes / 32; ++block)
      ptx::load_matrices<false>((read_ + stage_) ^ 32 * block, slice.words[block]);
    slice.scale = ptx::shared_at<float>(scale_ + stage_);
    __syncwarp();
    return slice;
  }

  // Once after each `take`.
  __device__ void refill() {
    if (key_ < end_) Whole ? copy_slice() : copy_rows();
    ptx::commit_copies();
    key_ += kTileKeys;
    stage_ = stage_ == (kStages - 1) * sizeof(KeyStage) ? 0 : stage_ + sizeof(KeyStage);
    if (Whole && ++turn_ % 32 == 0) find_slices();
  }

 private:
  __device__ Slot slot_of(int key) const { return pages_.slot_of(args_, min(key, end_ - 1)); }

  __device__ const uint8_t* codes_of(Slot slot) const {
    return slot_address(args_.tensors.k, {slot.page, 0}) + slot.offset * kKeyBytes;
  }

  __device__ int from_codes_to_scale(Slot slot) const {
    return args_.scales_offset - slot.offset * (kKeyBytes - static_cast<int>(sizeof(float)));
  }

  // Each lane finds one of the next 32.
  __device__ void find_slices() {
    const Slot slot = slot_of(key_ + threadIdx.x % 32 * kTileKeys);
    found_codes_ = reinterpret_cast<uint64_t>(codes_of(slot));
    found_scales_ = from_codes_to_scale(slot);
  }

  // The mask keeps the stage out of the instruction's address. With a cache hint, ptxas encodes that form
  // wrongly.
  __device__ void copy_to(int offset, uint32_t swizzle, const uint8_t* source) const {
    ptx::copy_16_async((((written_ + stage_) & ~15U) ^ swizzle) + offset, source, 16, ptx::l2_policy(true));
  }

  // Four rows from `first` on, eight lanes to each.
  __device__ void copy_codes(int first, const uint8_t* source) const {
    copy_to(first * kKeyBytes, first % 8 * 16, source);
  }

  __device__ void copy_slice() const {
    const uint32_t lane = threadIdx.x % 32;
    const auto* source =
        reinterpret_cast<const uint8_t*>(__shfl_sync(ptx::kAllLanes, found_codes_, turn_)) + 16 * lane;
    const uint32_t to_scales = __shfl_sync(ptx::kAllLanes, found_scales_, turn_);
#pragma unroll
    for (int first = 0; first < kSliceKeys; first += 4) copy_codes(first, source + first * kKeyBytes);
    if (lane < sizeof(KeyStage::scales) / 16) copy_to(offsetof(KeyStage, scales), 0, source + to_scales);
  }

  __device__ void copy_rows() const {
    const uint32_t lane = threadIdx.x % 32;
#pragma unroll 1
    for (int first = 0; first < kSliceKeys; first += 4)
      copy_codes(first, codes_of(slot_of(key_ + first + lane / 8)) + lane % 8 * 16);
    const Slot slot = slot_of(key_ + lane / 4 + lane % 2 * 8);
    if (lane % 4 < 2) ptx::copy_4_async(scale_ + stage_, codes_of(slot) + from_codes_to_scale(slot), 4);
  }

  const Arguments& args_;
  fused::PageList pages_;
  int key_;  // the first of the next slice to copy
  int end_;
  uint32_t written_;  // This lane's three addresses are in the first stage.
  uint32_t read_;
  uint32_t scale_;
  uint32_t stage_ = 0;  // in bytes
  int turn_ = 0;
  uint64_t found_codes_ = 0;
  uint32_t found_scales_ = 0;
};

}  // namespace mla::gpu_indexer
