// One new token's choice among its keys. A long row is chosen from in parts, and the CTA that ends last
// chooses among their finalists. Every list is in the order of the sequence, so ties go by position however
// the row was cut.
#pragma once

#include "kernels/cuda/indexer/radix_select.cuh"

namespace mla::gpu_indexer {

// By all threads. Returns whether this CTA's `count` completes `all`, and then it sees what the others wrote.
__device__ __forceinline__ bool arrives_last(int32_t* arrivals, int count, int all, bool& shared_answer) {
  __syncthreads();
  if (count == all) return true;
  if (threadIdx.x == 0) {
    __threadfence();
    shared_answer = atomicAdd(arrivals, count) + count == all;
    if (shared_answer) *arrivals = 0;
    __threadfence();
  }
  __syncthreads();
  return shared_answer;
}

template <int Threads>
class TokenChoice {
 public:
  __device__ TokenChoice(const Arguments& args, SelectMemory& memory, const Sequence& sequence, int query)
      : args_(args),
        memory_(memory),
        row_(sequence.index * args.q_len + query),
        topk_(args.geometry.topk),
        keys_(stored_rows(args.geometry, max(sequence.position_of(query) + 1, 0))),
        parts_(choosers_for(keys_, topk_, args.most_parts)),
        lists_(ChosenKeys::of(args.sequences, args.tensors, sequence, query, topk_)) {}

  __device__ int parts() const { return parts_; }

  __device__ void choose(int part) const {
    if (keys_ <= topk_) return write_lists([&](int place) { return place < keys_ ? place : -1; });
    const int part_keys = keys_ / parts_ / kVectorGrades * kVectorGrades;
    const int begin = part * part_keys;
    uint32_t* finalists = args_.finalists.of(row_);
    int32_t* positions = args_.finalist_positions + row_ * args_.finalists.stride;
    // A loop, since code that has run once is quicker to fetch.
#pragma unroll 1
    for (bool among_finalists = false;; among_finalists = true) {
      const bool ends = among_finalists || parts_ == 1;
      const uint32_t* grades = among_finalists ? finalists : args_.keys.of(row_) + begin;
      const int count = among_finalists ? parts_ * topk_ : part + 1 < parts_ ? part_keys : keys_ - begin;
      int32_t* chosen = topk_ <= SelectMemory::kMostChosen ? memory_.chosen
                        : ends                             ? lists_.any_list()
                                                           : positions + part * topk_;
      RadixSelect<Threads>(memory_, grades, count).choose(topk_, chosen);
      if (ends)
        return write_lists(
            [&](int place) { return among_finalists ? positions[chosen[place]] : chosen[place]; });
#pragma unroll 2
      for (int place = threadIdx.x; place < topk_; place += Threads) {
        const int index = chosen[place];
        finalists[part * topk_ + place] = grades[index];
        positions[part * topk_ + place] = begin + index;
      }
      if (!arrives_last(args_.arrivals + row_, 1, parts_, memory_.is_last)) return;
    }
  }

 private:
  // A thread's reads all start before its first write, which the compiler must assume could change them.
  template <typename PositionAt>
  __device__ void write_lists(PositionAt&& position_at) const {
    constexpr int kEach = 2048 / Threads;
    for (int first = threadIdx.x; first < topk_; first += kEach * Threads) {
      int positions[kEach];
      int slots[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        positions[i] = first + i * Threads < topk_ ? position_at(first + i * Threads) : -1;
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        slots[i] = lists_.slot_of(positions[i], args_.sequences, args_.page_size);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (first + i * Threads < topk_) lists_.set(first + i * Threads, positions[i], slots[i]);
      }
    }
  }

  const Arguments& args_;
  SelectMemory& memory_;
  int row_;
  int topk_;
  int keys_;
  int parts_;
  ChosenKeys lists_;
};

}  // namespace mla::gpu_indexer
