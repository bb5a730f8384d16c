// A CTA's walk over its lanes. It starts on its own, and takes further ones from its row tile's queue.
//
// Each lane is followed by one visit to the queue, so a counter that wraps at the number of lanes is zero
// again when the kernel ends.
#pragma once

#include "kernels/cuda/gqa/shape.cuh"

namespace mla::gqa {

// By all threads. Thread 0 takes the lanes, since as a loader it is ahead of the compute warps.
template <bool Loaders, typename Args, typename Preview, typename Body>
__device__ __forceinline__ void for_each_queued_segment(const Args& args, Shared& shared, int first_entry,
                                                        Preview&& preview, Body&& body) {
  ptx::RingCursor cursor;
  do {
    const auto visit = [&](const Segment& segment, RowTile rows, int /*index*/) { body(segment, rows); };
    bool stale = false;
    if constexpr (Loaders) {
      stale = fused::for_each_segment(args, first_entry, preview, visit) >= args.schedule.entries;
    } else {
      fused::for_each_segment(args, first_entry, visit);
    }
    if (args.queues == nullptr) return;
    Ticket& ticket = shared.tickets[cursor.index];
    if (Loaders && threadIdx.x == 0) {
      const int lane =
          args.starting_lanes + atomicInc(args.queues + fused::cta_row_tile(args), args.lanes - 1);
      ticket.empty.wait(cursor.parity ^ 1);
      ticket.first_entry = lane >= args.lanes ? -1 : stale ? fused::fit_lane(args, lane) : lane;
      ticket.full.arrive();
    }
    __syncwarp();
    ticket.full.wait(cursor.parity);
    first_entry = ticket.first_entry;
    ticket.empty.arrive();
    cursor.advance(Shared::kTickets);
    __syncwarp();
  } while (first_entry >= 0);
}

}  // namespace mla::gqa
