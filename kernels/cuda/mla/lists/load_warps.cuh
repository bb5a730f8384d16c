// The warpgroup that fills the ring from token lists. Each warp reads all entries of a tile, so that they
// agree on it without a barrier, and copies a quarter of its rows. A row that is not listed becomes zeros.
#pragma once

#include "kernels/cuda/common/lookahead.cuh"
#include "kernels/cuda/mla/lists/walk.cuh"
#include "kernels/cuda/mla/query_tile.cuh"

namespace mla::fused::latent {

template <typename S>
class ListLoadWarps {
  using Tile = typename S::Tile;
  using Listed = ListedTile<S::kTokens>;
  static constexpr int kWarpRows = S::kTokens / 4;
  static constexpr int kRowLanes = 8;
  static constexpr int kSettlingThread = kGroupThreads - 1;
  static constexpr int kMostRowsInL1 = 16;
  // Entries are read this many tiles ahead. Forms with few registers here take longer over a tile.
  static constexpr int kLead = S::kLoadRegisters > 48 ? 2 : 1;

 public:
  __device__ ListLoadWarps(const ListArguments& args, typename S::Shared& shared, int /*thread*/)
      : args_(args), shared_(shared) {}

  __device__ void run() {
    int jobs = 0;
    for_each_listed_segment(args_, [&](const Segment& segment, int token) {
      const RowTile rows = row_tile_of(args_, segment.sequence);
      ListWalk<S::kTokens> walk(args_, segment);
      const ListEnds lengths = walk.lengths();
      // The first entries do not wait for the lengths.
      Listed now[kLead];
      Listed later[kLead];
#pragma unroll
      for (Listed& tile : now) tile = walk.next(walk.widths());
#pragma unroll
      for (Listed& tile : later) tile = walk.next(walk.widths());
      if (token == args_.extras.parts.first_token(cta_lane(args_))) {
        Lookahead::touch_sinks(ptx::shared_address(&shared_.unread[threadIdx.x]), args_);
        await_barriers();
      } else if (S::kRows <= kMostRowsInL1) {
        Lookahead::read_query<S::kQkDim, S::kVDim>(args_, stored_columns<S>(args_), token, rows);
      }
      if constexpr (S::kQueryInRing) {
#pragma unroll 1
        for (int first = 0; first < S::kRows; first += S::kTokens) {
          copy_query_tile<S>(args_, await_stage(), token, rows, first, policy());
          send_stage();
        }
      }
      jobs = shared_.agenda.note(args_, segment, rows, jobs, threadIdx.x == kSettlingThread);
      while (now[0].place >= 0) {
#pragma unroll 1
        for (int i = 0; i < kLead && now[0].place >= 0; ++i, now[0] = now[kLead - 1])
          load_tile(now[0], lengths);
#pragma unroll
        for (int i = 0; i < kLead; ++i) {
          now[i] = later[i];
          later[i] = walk.next(lengths);
        }
      }
      await_stage();
      if (threadIdx.x == 0) shared_.notes[stage_.index].present = 0;
      shared_.tile_full[stage_.index].arrive();
      stage_.advance(args_.stages);
    });
    if (threadIdx.x == kSettlingThread) shared_.agenda.settle(args_, jobs);
    __syncwarp();
    clear_padding<kGroupThreads>(args_, S::kVDim);
  }

 private:
  __device__ uint64_t policy() const { return ptx::l2_policy(args_.reads_rows_once); }

  __device__ uint32_t await_stage() const {
    shared_.tile_empty[stage_.index].wait(stage_.parity ^ 1);
    __syncwarp();
    return tile_address<S>(shared_, stage_.index);
  }

  __device__ void send_stage() {
    shared_.tile_full[stage_.index].expect_copies();
    shared_.tile_full[stage_.index].arrive();
    stage_.advance(args_.stages);
  }

  __device__ void load_tile(const Listed& listed, ListEnds lengths) {
    const ListSource& source = args_.sources[listed.cache()];
    const uint32_t thread = ptx::unhoisted(threadIdx.x);
    const int lane = thread % 32;
    uint64_t present = 0;
#pragma unroll
    for (int i = 0; i < S::kTokens / 32; ++i) {
      const bool counts = listed.first_entry() + 32 * i + lane < lengths.of(listed.cache()) &&
                          static_cast<uint32_t>(listed.slots[i]) < source.lists.slot_count;
      present |= uint64_t{__ballot_sync(ptx::kAllLanes, counts)} << 32 * i;
    }
    if (present == 0) return;

    const int first_row = thread / 32 * kWarpRows;
    const int row = first_row + lane % kWarpRows;
    const uint32_t own_rows = (present >> first_row) % (1 << kWarpRows);
    const bool is_present = (own_rows >> lane % kWarpRows & 1) != 0;
    const int listed_slot = __shfl_sync(
        ptx::kAllLanes, first_row < 32 ? listed.slots[0] : listed.slots[S::kTokens / 32 - 1], row % 32);
    const int number = is_present ? listed_slot : 0;
    const int page = source.page_size.quotient(number);
    const Slot slot{page, number - page * source.page_size.value};
    const uint8_t* address = slot_address(source.rows, slot);

    const uint32_t tile = await_stage();
    if (threadIdx.x == 0) shared_.notes[stage_.index].present = present;
    if constexpr (S::Cache::kFormat == MLA_KV_FP8_DSV4) {
      const uint8_t* scales = slot_address(source.rows, {page, 0}) + source.scales_offset + 8 * slot.offset;
      if (lane < kWarpRows)
        ptx::copy_8_async(tile + Tile::chunk_offset(row, Tile::kRowChunks), scales, is_present ? 8 : 0);
    }
    if (S::kMayCopyInBulk && args_.copies_in_bulk && own_rows == (1 << kWarpRows) - 1) {
      copy_in_bulk(tile + Tile::chunk_offset(row, 0), address);
    } else {
      copy_rows(tile, thread, first_row, own_rows, address);
    }
    if (S::Cache::kFormat == MLA_KV_FP8 && threadIdx.x == 0) {
      const void* scale = listed.cache() == 0 ? args_.tensors.k_scale.data : args_.tensors.k2_scale;
      shared_.notes[stage_.index].share =
          *static_cast<const float*>(scale) / larger_cache_scale(args_.tensors);
    }
    send_stage();
  }

  __device__ void copy_in_bulk(uint32_t destination, const uint8_t* own_row) const {
    if constexpr (S::kMayCopyInBulk) {
      constexpr int kRowBytes = 16 * Tile::kRowChunks;
      ptx::PhaseBarrier& full = shared_.tile_full[stage_.index];
      if (threadIdx.x % 32 == 0) full.expect_bytes(kWarpRows * kRowBytes);
      __syncwarp();
      if (threadIdx.x % 32 < kWarpRows)
        ptx::copy_bulk_async(destination, own_row, kRowBytes, full.address(), policy());
      __syncwarp();
    }
  }

  __device__ void copy_rows(uint32_t tile, uint32_t thread, int first_row, uint32_t own_rows,
                            const uint8_t* own_row) const {
    constexpr int kChunkColumns = 128 / Tile::kBits;
    const int lane = thread % kRowLanes;
#pragma unroll 1
    for (int owner = thread % 32 / kRowLanes; owner < kWarpRows; owner += 32 / kRowLanes) {
      const auto* source = reinterpret_cast<const uint8_t*>(
          __shfl_sync(ptx::kAllLanes, reinterpret_cast<uintptr_t>(own_row), owner));
      const int bytes = (own_rows >> owner & 1) * 16;
      const uint32_t destination = tile + Tile::chunk_offset(first_row + owner, lane);
#pragma unroll
      for (int chunk = 0; chunk < Tile::kRowChunks; chunk += kRowLanes) {
        if (chunk + kRowLanes > Tile::kRowChunks && chunk + lane >= Tile::kRowChunks) continue;
        ptx::copy_16_async(Tile::advance(destination, 0, chunk), source + (chunk + lane) * 16,
                           has_column<S>(args_, chunk * kChunkColumns, lane * kChunkColumns) ? bytes : 0,
                           policy());
      }
    }
  }

  const ListArguments& args_;
  typename S::Shared& shared_;
  ptx::RingCursor stage_;
};

}  // namespace mla::fused::latent
