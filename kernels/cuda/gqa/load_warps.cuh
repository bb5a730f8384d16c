// The warpgroup that fills the ring of tiles.
//
// A lane finds one row of a tile through the page table, a tile ahead of its use. Its warp then copies the
// rows of its lanes, with neighbouring heads one after another as they lie in memory. Tokens past a segment's
// end become zeros, since their slots may hold NaN.
#pragma once

#include "kernels/cuda/common/lookahead.cuh"
#include "kernels/cuda/gqa/blocks.cuh"
#include "kernels/cuda/gqa/queue.cuh"

namespace mla::gqa {

template <typename S>
class LoadWarps {
  static constexpr int kSettlingThread = kLoadThreads - 1;
  static constexpr int kTableLeadTiles = 5;
  static constexpr int kLineBytes = 128;

 public:
  __device__ LoadWarps(const typename S::Args& args, Shared& shared, int thread)
      : args_(args),
        shared_(shared),
        lane_(thread % 32),
        warp_rows_(args.layout.tile_rows() / (kLoadThreads / 32)),
        policy_(ptx::l2_policy(args.head_tiles.value == 1)),
        unread_(ptx::shared_address(&shared.unread[thread])) {
    const Layout& layout = args.layout;
    const int row = thread / 32 * warp_rows_ + (lane_ & (warp_rows_ - 1));
    token_ = row >> layout.heads_log2;
    const int head = row - (token_ << layout.heads_log2);
    kv_head_ = first_kv_head(args) + head;
    tile_row_ = (head << layout.tokens_log2) + token_;
  }

  __device__ void run() {
    fused::Lookahead::touch_sinks(unread_, args_);
    int jobs = 0;
    bool first = true;
    const auto load = [&](const Segment& segment, RowTile rows) {
      if (!first)
        fused::Lookahead::read_query<S::kQkDim, S::kQkDim>(args_, qk_dim(), segment.sequence.q_begin, rows);
      first = false;
      jobs = shared_.agenda.note(args_, segment, rows, jobs, threadIdx.x == kSettlingThread);
      if (segment.token_begin < segment.token_end)
        S::kReadsBlocks ? load_blocks(segment) : load_segment(segment);
    };
    if constexpr (S::kReadsBlocks) {
      for_each_block_segment(args_, load);
    } else {
      const auto preview = [&](const Segment& segment) {
        lookahead_.preview(unread_, args_, segment, pages_);
      };
      for_each_queued_segment<true>(args_, shared_, fused::cta_lane(args_), preview, load);
    }
    if (threadIdx.x == kSettlingThread) shared_.agenda.settle(args_, jobs);
    __syncwarp();
    fused::clear_padding<kLoadThreads>(args_, v_dim());
  }

 private:
  __device__ int qk_dim() const { return fused::qk_dim_of(args_, S::kQkDim); }
  __device__ int v_dim() const { return fused::v_dim_of(args_, S::kVDim); }

  __device__ void load_blocks(const Segment& segment) {
    const BlockList list(args_, segment, kv_head_);
    const int tokens = 1 << args_.layout.tokens_log2;
    ListedToken next = list.at(segment.token_begin + token_);
#pragma unroll 1
    for (int begin = segment.token_begin; begin < segment.token_end; begin += tokens) {
      const ListedToken token = next;
      next = list.at(begin + tokens + token_);
      load_tile(token.slot, token.present);
    }
  }

  __device__ void load_segment(const Segment& segment) {
    end_ = segment.token_end;
    const int tokens = 1 << args_.layout.tokens_log2;
    const int lead = args_.prefetch * tokens;
    Slot next = slot_of(segment.token_begin + token_);
    Slot distant = lead > 0 ? slot_of(segment.token_begin + token_ + lead) : Slot{};
#pragma unroll 1
    for (int token = segment.token_begin + token_; token - token_ < end_; token += tokens) {
      const Slot slot = next;
      next = slot_of(token + tokens);
      load_tile(slot, token < end_);
      lookahead_.reach(unread_, args_, pages_, token - token_ + lead + kTableLeadTiles * tokens, end_);
      if (lead == 0) continue;
      if (token + lead < end_ && lane_ < warp_rows_) {
        prefetch_row<S::kKeyBytes>(slot_address(args_.tensors.k, distant, kv_head_));
        prefetch_row<S::kValueBytes>(slot_address(args_.tensors.v, distant, kv_head_));
      }
      distant = slot_of(token + lead + tokens);
    }
  }

  // Past the end it is the last token's.
  __device__ Slot slot_of(int token) const { return pages_.slot_of(args_, min(token, end_ - 1)); }

  __device__ void load_tile(Slot slot, bool present) {
    const typename S::Tile tile(shared_, args_.layout, stage_.index);
    const uint8_t* key = slot_address(args_.tensors.k, slot, kv_head_);
    const uint8_t* value = slot_address(args_.tensors.v, slot, kv_head_);
    shared_.tile_empty[stage_.index].wait(stage_.parity ^ 1);
    __syncwarp();
    if (S::Cache::kTokenScales && lane_ < warp_rows_) {
      const uint32_t scales = tile.scales + tile_row_ * 2 * sizeof(float);
      ptx::copy_4_async(scales, slot_address(args_.tensors.k_scale, slot, kv_head_), present ? 4 : 0);
      ptx::copy_4_async(scales + sizeof(float), slot_address(args_.tensors.v_scale, slot, kv_head_),
                        present ? 4 : 0);
    }
    copy_rows(tile.keys, key, qk_dim() * S::Cache::Keys::kBits / 8, present);
    copy_rows(tile.values, value, v_dim() * S::Cache::Values::kBits / 8, present);
    ptx::PhaseBarrier& full = shared_.tile_full[stage_.index];
    if constexpr (S::kReadsBlocks) {
      if (lane_ < warp_rows_) ptx::shared_at<int>(tile.scales + tile_row_ * sizeof(float2)) = present;
      full.expect_copies();
      full.arrive();
    } else {
      full.arrive_after_copies();
    }
    stage_.advance(args_.stages);
  }

  template <int RowBytes>
  __device__ void copy_rows(TileRows<RowBytes> rows, const uint8_t* own_source, int stored_bytes,
                            bool present) const {
    constexpr int kRowLanes = lesser((RowBytes & -RowBytes) / 16, 32);
    const int offset = lane_ % kRowLanes * 16;
    const uint32_t own_place = rows.start + rows.offset_of(tile_row_) + present;  // The lowest bit is spare.
#pragma unroll 4
    for (int first = 0; first < warp_rows_; first += 32 / kRowLanes) {
      const int owner = first + lane_ / kRowLanes;
      const auto* source = reinterpret_cast<const uint8_t*>(
          __shfl_sync(ptx::kAllLanes, reinterpret_cast<uintptr_t>(own_source), owner));
      const uint32_t place = __shfl_sync(ptx::kAllLanes, own_place, owner);
      if (kRowLanes < 8 && owner >= warp_rows_) continue;
#pragma unroll
      for (int byte = 0; byte < RowBytes; byte += 16 * kRowLanes) {
        ptx::copy_16_async(rows.further(place & ~1U, offset) + byte, source + offset + byte,
                           (place & 1) * (stored_bytes == RowBytes || offset + byte < stored_bytes ? 16 : 0),
                           policy_);
      }
    }
  }

  template <int RowBytes>
  __device__ static void prefetch_row(const uint8_t* row) {
#pragma unroll
    for (int byte = 0; byte < RowBytes; byte += kLineBytes) ptx::prefetch_to_l2(row + byte);
  }

  const typename S::Args& args_;
  Shared& shared_;
  int lane_;
  int warp_rows_;
  uint64_t policy_;
  uint32_t unread_;
  fused::Lookahead lookahead_;
  int token_;  // this lane's, within a tile
  int kv_head_;
  int tile_row_;
  ptx::RingCursor stage_;
  fused::PageList pages_;
  int end_ = 0;
};

}  // namespace mla::gqa
