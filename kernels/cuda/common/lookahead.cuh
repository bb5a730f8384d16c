// The load warps bring small things into L1 before they are read: the plan, the page table and Q. A read that
// misses waits behind the tiles in flight, and all that depends on it waits too.
//
// They do it by copies that nobody reads. A prefetch gets no further than L2, and a load would hold up the
// loads behind it. A thread has one word to copy to, so it first waits for its last copy, which is long done.
#pragma once

#include "kernels/cuda/common/page_list.cuh"
#include "kernels/cuda/common/work.cuh"

namespace mla::fused {

// For the CTA's first 128 threads. `unread` is a word of shared memory for this thread alone.
class Lookahead {
 public:
  // Once, before all else.
  __device__ static void touch_scale(uint32_t unread, const void* scale) {
    if (threadIdx.x == kThreads - 1) ptx::copy_4_async(unread, scale, 4);
  }

  // They are read last of all, when nothing could hide a miss.
  template <typename Args>
  __device__ static void touch_sinks(uint32_t unread, const Args& args) {
    constexpr int kSectorSinks = 8;
    if (sinks_of(args) == nullptr) return;
    const int head = kSectorSinks * threadIdx.x;
    touch(unread, args.tensors.sinks + head, threadIdx.x < kTableThreads && head < args.heads.value);
  }

  // Opens the segment's pages, and asks for their first entries and for the next segment. This one may not
  // have been checked yet, and so may reach beyond its pages.
  template <typename Args>
  __device__ void preview(uint32_t unread, const Args& args, const Segment& segment, PageList& pages) {
    const int64_t entries = pages.open(args.sequences, segment.sequence.index);
    const int token = segment.token_begin + kSectorEntries * threadIdx.x;
    const Segment* next = args.schedule.plan + segment.next;  // It lies in two sectors.
    const int32_t* of_next = threadIdx.x % 2 == 0 ? &next->sequence.index : &next->next;
    const bool for_table = threadIdx.x < kTableThreads;
    touch(unread, for_table ? pages.entry_of(args, token) : of_next,
          for_table ? token < segment.token_end && args.page_size.quotient(token) < entries
                    : segment.next != 0 && threadIdx.x < kTableThreads + 2);
    asked_up_to_ = segment.token_begin + kTableTokens;
  }

  // Asks for further entries, once `token`'s is not among those asked for. The segment stops at `end`.
  template <typename Args>
  __device__ void reach(uint32_t unread, const Args& args, const PageList& pages, int token, int end) {
    if (min(token, end - 1) < asked_up_to_) return;
    const int own = asked_up_to_ + kSectorEntries * threadIdx.x;
    touch(unread, pages.entry_of(args, own), threadIdx.x < kTableThreads && own < end);
    asked_up_to_ += kTableTokens;
  }

  // The first 16 rows of Q, for a segment that is not the CTA's first. They are too many to copy, so it waits
  // for them. That costs little after a preview, whose entries the first tile must wait for anyway.
  template <int QkDim, int VDim, typename Args>
  __device__ static void read_query(const Args& args, int qk_dim, int q_begin, RowTile rows) {
    constexpr int kRowLanes = 8;
    constexpr int kSectorColumns = 16;
    if (has_fp8_query(args)) return;
    const int row = min(static_cast<int>(threadIdx.x) / kRowLanes, rows.count - 1);
    const int column = threadIdx.x % kRowLanes * kSectorColumns;
    const QueryRow place = query_row(args, rows.first + row);
    uint32_t sum = 0;
#pragma unroll
    for (int first = 0; first < QkDim; first += kRowLanes * kSectorColumns) {
      if (first + column < qk_dim)
        sum += query_address(args.tensors, VDim, q_begin + place.query, place.head, first)[column];
    }
    ptx::keep(sum);
  }

 private:
  static constexpr int kThreads = 128;
  static constexpr int kTableThreads = 124;
  static constexpr int kSectorEntries = 4;  // of 64 bits
  static constexpr int kTableTokens = kTableThreads * kSectorEntries;

  __device__ static void touch(uint32_t unread, const void* address, bool wanted) {
    ptx::wait_for_committed_copies();
    if (wanted) ptx::copy_4_async(unread, address, 4);
    ptx::commit_copies();
  }

  int asked_up_to_ = 0;
};

}  // namespace mla::fused
