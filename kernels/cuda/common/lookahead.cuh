// The load warps bring small things into L1 before they are read: the plan, the page table and Q. A read that
// misses waits behind the tiles in flight, and all that depends on it waits too.
//
// They do it by copies that nobody reads. A prefetch gets no further than L2, and a load would hold up the
// loads behind it. A thread's copies overwrite one another, of which racecheck warns.
#pragma once

#include "kernels/cuda/common/page_list.cuh"
#include "kernels/cuda/common/work.cuh"

namespace mla::fused {

// For the CTA's first 128 threads.
class Lookahead {
 public:
  // `unread` is a word of shared memory for this thread alone.
  __device__ explicit Lookahead(uint32_t unread) : unread_(unread) {}

  __device__ void touch(const void* address) const { ptx::copy_4_async(unread_, address, 4); }

  // Opens the segment's pages, and asks for the entries of its first 512 tokens. The segment may not have
  // been checked yet, and so may reach beyond its pages.
  template <typename Args>
  __device__ void preview(const Args& args, const Segment& segment, PageList& pages) const {
    const int64_t entries = pages.open(args.sequences, segment.sequence.index);
    const int token = segment.token_begin + kSectorEntries * threadIdx.x;
    if (token < segment.token_end && args.page_size.quotient(token) < entries)
      touch(pages.entry_of(args, token));
    const Segment* next = args.schedule.plan + segment.next;  // It lies in two sectors.
    if (segment.next != 0) touch(threadIdx.x % 2 == 0 ? &next->sequence.index : &next->next);
  }

  // For a segment that is not the CTA's first, whose Q is needed once the tiles before it are done.
  template <int QkDim, int VDim, typename Args>
  __device__ void touch_query(const Args& args, int q_begin, RowTile rows) const {
    constexpr int kRowLanes = 8;
    constexpr int kSectorColumns = 16;
#pragma unroll 1
    for (int row = threadIdx.x / kRowLanes; row < rows.count; row += kThreads / kRowLanes) {
      const QueryRow place = query_row(args, rows.first + row);
#pragma unroll
      for (int first = 0; first < QkDim; first += kRowLanes * kSectorColumns) {
        const int column = threadIdx.x % kRowLanes * kSectorColumns;
        if (first + column < QkDim)
          touch(query_address(args.tensors, VDim, q_begin + place.query, place.head, first) + column);
      }
    }
  }

 private:
  static constexpr int kThreads = 128;
  static constexpr int kSectorEntries = 4;  // of 64 bits

  uint32_t unread_;
};

}  // namespace mla::fused
