// The warpgroup that fills the ring of tiles.
//
// cp.async serves any page size and any stride, and writes zeros for the tokens past a segment's end, whose
// slots may hold NaN. TMA takes over for whole tiles where the pages allow it and the tuner asks for it.
#pragma once

#include "kernels/cuda/common/lookahead.cuh"
#include "kernels/cuda/mla/block_scales.cuh"
#include "kernels/cuda/mla/pair.cuh"
#include "kernels/cuda/mla/query_tile.cuh"
#include "kernels/cuda/mla/start.cuh"

namespace mla::fused::latent {

template <typename S>
class LoadWarps {
  using Tile = typename S::Tile;
  static constexpr int kRowLanes = 8;
  static constexpr int kRowsAtOnce = kGroupThreads / kRowLanes;
  static constexpr int kRowsEach = S::kTokens / kRowsAtOnce;
  static constexpr int kSettlingThread = kGroupThreads - 1;  // in the warp with the fewest TMA boxes
  static constexpr int kChunkColumns = 128 / Tile::kBits;
  static constexpr int kMostRowsInL1 = 16;
  static constexpr int kTableLeadTokens = 5 * S::kTokens;

 public:
  // Boxes go to the warps in turn, since a warp issues its lanes' copies one after another.
  __device__ LoadWarps(const typename S::Args& args, typename S::Shared& shared, int thread)
      : args_(args),
        shared_(shared),
        thread_(thread),
        policy_(ptx::l2_policy(args.schedule.row_tiles.value == 1 + (S::kMayBePaired && args.paired))),
        box_panel_((thread % 32u * 4 + thread / 32u) % Tile::kPanels),
        box_token_((thread % 32u * 4 + thread / 32u) / Tile::kPanels * args.box_tokens) {}

  __device__ void run() {
    if (S::Cache::kFormat == MLA_KV_FP8 || sinks_of(args_) != nullptr) ptx::follow_previous_kernel();
    if constexpr (S::Cache::kFormat == MLA_KV_FP8)
      Lookahead::touch_scale(unread(), args_.tensors.k_scale.data);  // seldom in L2
    Lookahead::touch_sinks(unread(), args_);
    const auto preview = [&](const Segment& segment) {
      lookahead_.preview(unread(), args_, segment, pages_);
      if constexpr (S::kMayBePaired) pair_.preview(args_, segment);
    };
    int jobs = 0;
    for_each_segment(args_, cta_lane(args_), preview, [&](const Segment& segment, RowTile rows, int index) {
      if constexpr (S::kQueryInRing) load_query(segment.sequence.q_begin, rows);
      if (S::kRows <= kMostRowsInL1 && index != cta_lane(args_))
        Lookahead::read_query<S::kQkDim, S::kVDim>(args_, stored_columns<S>(args_), segment.sequence.q_begin,
                                                   rows);
      end_ = segment.token_end;
      read_scales(segment.token_begin);
      jobs = shared_.agenda.note(args_, segment, rows, jobs, thread_ == kSettlingThread);
#pragma unroll 1
      for (int begin = segment.token_begin; begin < end_; begin += S::kTokens) load_tile(begin);
    });
    if (thread_ == kSettlingThread) shared_.agenda.settle(args_, jobs);
    __syncwarp();
    clear_padding<kGroupThreads>(args_, S::kVDim);
  }

 private:
  __device__ uint32_t unread() const { return ptx::shared_address(&shared_.unread[threadIdx.x]); }

  __device__ void load_query(int q_begin, RowTile rows) {
#pragma unroll 1
    for (int first = 0; first < S::kRows; first += S::kTokens) {
      copy_query_tile<S>(args_, await_stage(), q_begin, rows, first, policy_);
      shared_.tile_full[stage_.index].arrive_after_copies();
      stage_.advance(args_.stages);
    }
  }

  // A tile ahead of their use.
  __device__ void read_scales(int begin) {
    if constexpr (Tile::kScaled) {
      if (begin >= end_) return;
      scales_.read(slot_address(args_.tensors.k_scale, slot_of(min(begin + thread_ / 2, end_ - 1))),
                   stored_columns<S>(args_) / kBlock);
    }
  }

  __device__ Slot slot_of(int token) const { return pages_.slot_of(args_, token); }

  __device__ void load_tile(int begin) {
    const bool boxed = is_boxed<S>(args_, begin, end_);
    if constexpr (S::Engine::kHopper) {
      if (boxed) copy_boxes(begin);
    }
    if (!boxed) copy_rows(begin);
    if constexpr (Tile::kScaled) scales_.store(tile_address<S>(shared_, stage_.index), thread_ / 2);

    ptx::PhaseBarrier& full = shared_.tile_full[stage_.index];
    if (Tile::kScaled && !boxed) full.expect_copies();
    if (Tile::kScaled || boxed) {
      full.arrive();
    } else {
      full.arrive_after_copies();
    }
    stage_.advance(args_.stages);
    read_scales(begin + S::kTokens);

    // Boxes need large pages, whose table is small.
    if (!boxed) lookahead_.reach(unread(), args_, pages_, begin + kTableLeadTokens, end_);
  }

  __device__ uint32_t await_stage() const {
    shared_.tile_empty[stage_.index].wait(stage_.parity ^ 1);
    return tile_address<S>(shared_, stage_.index);
  }

  __device__ void copy_boxes(int begin) {
    constexpr int kTokenBytes = Tile::kPanelChunks * 16;
    const bool mine = box_token_ < S::kTokens;
    // Whole rows come in so few boxes that most warps have none, and their issue slots are of use to others.
    if (Tile::kPanels == 1 && !__any_sync(ptx::kAllLanes, mine)) {
      await_stage();
      return;
    }
    const bool paired = S::kMayBePaired && pair_.is_in_step(args_);
    const bool issues = mine && (!paired || pair_.has_turn());
    const Slot slot = mine ? slot_of(begin + box_token_) : Slot{};
    const uint32_t box = await_stage() + box_panel_ * Tile::kPanelBytes + box_token_ * kTokenBytes;
    ptx::PhaseBarrier& full = shared_.tile_full[stage_.index];
    if constexpr (S::kMayBePaired) {
      if (paired) pair_.meet(shared_.pair_ready);
    }
    if (mine) full.expect_bytes(args_.box_tokens * kTokenBytes);
    if (issues) {
      if (paired) {
        ptx::copy_box_to_pair(box, &args_.cache_map, box_panel_ * kTokenBytes, slot.offset, slot.page,
                              full.address(), policy_);
      } else {
        ptx::copy_box_async(box, &args_.cache_map, box_panel_ * kTokenBytes, slot.offset, slot.page,
                            full.address(), policy_);
      }
    }
    __syncwarp();
  }

  __device__ void copy_rows(int begin) const {
    const int first_row = thread_ / kRowLanes;
    const int lane = thread_ % kRowLanes;
    Slot slots[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i)
      slots[i] = slot_of(min(begin + first_row + i * kRowsAtOnce, end_ - 1));
    const uint32_t tile = await_stage();
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const int row = first_row + i * kRowsAtOnce;
      const bool present = begin + row < end_;
      const uint8_t* source = slot_address(args_.tensors.k, slots[i]) + lane * 16;
      const uint32_t destination = tile + Tile::chunk_offset(first_row, lane);
#pragma unroll
      for (int chunk = 0; chunk < Tile::kRowChunks; chunk += kRowLanes) {
        if (chunk + kRowLanes > Tile::kRowChunks && chunk + lane >= Tile::kRowChunks) continue;
        ptx::copy_16_async(
            Tile::advance(destination, i * kRowsAtOnce, chunk), source + chunk * 16,
            present && has_column<S>(args_, chunk * kChunkColumns, lane * kChunkColumns) ? 16 : 0, policy_);
      }
    }
  }

  const typename S::Args& args_;
  typename S::Shared& shared_;
  int thread_;
  uint64_t policy_;
  int box_panel_;
  int box_token_;
  ptx::RingCursor stage_;
  PageList pages_;
  Lookahead lookahead_;
  Pair pair_;
  BlockScales<Tile> scales_;
  int end_ = 0;
};

}  // namespace mla::fused::latent
