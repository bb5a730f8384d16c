// A tile of the cache in LDS, and its way there through registers.
#pragma once

#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/fused/arguments.hpp"
#include "kernels/hip/fused/variants.hpp"

namespace mla::hip::MLA_GFX {

// What a tile has beside each row that a list named.
template <Variant V>
struct RowNotes {
  static constexpr int kTokens = V.tile_tokens();

  alignas(16) float values[1 + V.row_scales()][kTokens];

  MLA_DEVICE void set_listed(int token, bool listed) { values[0][token] = listed ? 0 : kMasked; }
  MLA_DEVICE void set_scale(int token, int group, float scale) { values[1 + group][token] = scale; }

  // Of the four tokens whose scores a lane has in a strip of 16. A mask is added to a score.
  MLA_DEVICE Floats4 masks(int strip) const { return of_lane(values[0], strip); }
  MLA_DEVICE Floats4 scales(int strip, int group) const { return of_lane(values[1 + group], strip); }

 private:
  MLA_DEVICE static Floats4 of_lane(const float* tokens, int strip) {
    return load<Floats4>(tokens + strip * 16 + thread_index() % kLanes / 16 * 4);
  }
};

struct NoNotes {};

// A row is K, then for GQA V, and for mxfp4 the scales as floats.
template <Variant V>
struct RowTile {
  static constexpr int kTokens = V.tile_tokens();
  static constexpr int kValuesOffset = V.gqa ? V.bytes(V.qk_dim) : 0;
  static constexpr int kScalesOffset = V.token_bytes();

  // A position has a part that depends on the lane, and a constant one for the instruction's offset.
  struct Row {
    const uint8_t* bytes;

    MLA_DEVICE const uint8_t* codes(int lane_bytes, int step_bytes) const {
      return bytes + lane_bytes + step_bytes;
    }
    MLA_DEVICE float scale(int lane_block, int step_blocks) const {
      return load<float>(bytes + kScalesOffset + 4 * lane_block + 4 * step_blocks);
    }
  };

  alignas(16) uint8_t rows[kTokens][V.row_bytes()];
  [[no_unique_address]] std::conditional_t<V.has_lists(), RowNotes<V>, NoNotes> notes;

  MLA_DEVICE Row keys(int token) const { return {rows[token]}; }
  MLA_DEVICE Row values(int token) const { return {rows[token] + kValuesOffset}; }
};

template <Variant V>
struct RingTile;

template <Variant V>
using Tile = std::conditional_t<V.has_ring(), RingTile<V>, RowTile<V>>;

// Neighbouring threads share a token, so that each looks up one row for a tile. Their loads are neighbours
// too.
template <Variant V>
struct RowSharing {
  static constexpr unsigned kSharers = kThreads / V.tile_tokens();

  MLA_DEVICE static int row() { return thread_index() / kSharers; }
  MLA_DEVICE static int chunk(int load_index) { return load_index * kSharers + thread_index() % kSharers; }

  // Columns that a narrower head lacks repeat its last. Q is 0 there, and their results are dropped.
  MLA_DEVICE static unsigned clamped_chunk(int load_index, int row_bytes) {
    return lesser<int>(unhoisted(chunk(0)) + load_index * kSharers, row_bytes / 16 - 1);
  }
};

// A thread's 16-byte chunks of a row of up to `Bytes`, in registers.
template <Variant V, int Bytes>
struct RowChunks : RowSharing<V> {
  static constexpr int kLoads = ceil_div<int>(Bytes / 16, RowChunks::kSharers);

  Words4 words[kLoads];

  MLA_DEVICE void fetch(const uint8_t* row, int row_bytes) {
    MLA_UNROLL
    for (int i = 0; i < kLoads; ++i) words[i] = load<Words4>(row + 16 * this->clamped_chunk(i, row_bytes));
  }

  // The function gets the number of a load, and that of its chunk.
  template <typename Visit>
  MLA_DEVICE void for_each(Visit visit) const {
    MLA_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (Bytes / 16 % RowChunks::kSharers != 0 && this->chunk(i) >= Bytes / 16) break;
      visit(i, this->chunk(i));
    }
  }

  MLA_DEVICE void copy_to(uint8_t* row) const {
    for_each([&](int i, int chunk) { store(row + 16 * chunk, words[i]); });
  }
};

// Where the tokens of a segment of a paged sequence are.
template <Variant V>
class PagedTokens {
 public:
  // Of all of a KV head's K, or of its V.
  MLA_DEVICE static float scale(const AttentionArguments& args, Side side, int kv_head) {
    const mla_pages& scale = V.gqa && side == Side::kValue ? args.tensors.v_scale : args.tensors.k_scale;
    const int index = V.gqa ? kv_head * args.geometry.head_scales : 0;
    return V.stored == Number::kFp8 ? load_uniform(static_cast<const float*>(scale.data) + index) : 1;
  }

 protected:
  struct Entry {
    const void* page;  // The low word will do for either type of id.
    int offset;
  };

  MLA_DEVICE PagedTokens(const AttentionArguments& args, const Segment& segment)
      : args_(args),
        first_entry_(first_page_entry(args.sequences, segment.sequence.index)),
        last_token_(segment.token_end - 1) {}

  // Past the end, the last token is read again: it is finite, and its weight will be 0.
  MLA_DEVICE int clamped(int token) const { return lesser(token, last_token_); }

  MLA_DEVICE Entry entry_of(int token) const {
    const int entry = args_.page_size.quotient(token);
    return {index_address(args_.sequences.page_ids, args_.sequences.page_id_type, first_entry_ + entry),
            token - entry * args_.page_size.value};
  }

  // A ring has the scalar registers for the fields that it uses, and should not wait to read them for each
  // tile.
  std::conditional_t<V.has_ring(), AttentionArguments, const AttentionArguments&> args_;
  int64_t first_entry_;
  int last_token_;
};

// Copies a sequence's tokens as they are stored. The page of the tile after next and the bytes of the next
// are in flight while this one is computed.
template <Variant V>
class TileLoader : public PagedTokens<V> {
 public:
  MLA_DEVICE TileLoader(const AttentionArguments& args, const Segment& segment, int kv_head)
      : PagedTokens<V>(args, segment), kv_head_(kv_head) {}

  MLA_DEVICE void look_up(int first_token) { look_up_own(this->clamped(first_token + Keys::row())); }

  // The token of this thread's row.
  MLA_DEVICE void look_up_own(int token) {
    const auto entry = this->entry_of(token);
    offset_ = entry.offset;
    page_ = load<uint32_t>(entry.page);  // Widening it here would wait for every load before it.
  }

  MLA_DEVICE void fetch() {
    const int key_bytes = V.bytes(args_.geometry.qk_dim);
    keys_.fetch(address(args_.tensors.k), key_bytes);
    if constexpr (V.gqa) values_.fetch(address(args_.tensors.v), V.bytes(args_.geometry.v_dim));
    if constexpr (V.stored == Number::kMxfp4) {  // whose blocks are one chunk each
      const uint8_t* scales = address(args_.tensors.k_scale);
      MLA_UNROLL
      for (int i = 0; i < Keys::kLoads; ++i) scales_[i] = scales[Keys::clamped_chunk(i, key_bytes)];
    }
  }

  MLA_DEVICE void fetch_zeros() {
    keys_ = {};
    values_ = {};
  }

  MLA_DEVICE void deposit(Tile<V>& tile) const {
    uint8_t* bytes = tile.rows[Keys::row()];
    keys_.copy_to(bytes);
    if constexpr (V.gqa) values_.copy_to(bytes + Tile<V>::kValuesOffset);
    if constexpr (V.stored == Number::kMxfp4) {
      keys_.for_each([&](int i, int chunk) {
        store(bytes + Tile<V>::kScalesOffset + 4 * chunk, Mxfp4::decode_scale(scales_[i]));
      });
    }
  }

 private:
  using Keys = RowChunks<V, V.bytes(V.qk_dim)>;
  using PagedTokens<V>::args_;

  MLA_DEVICE const uint8_t* address(const mla_pages& pages) const {
    return slot_address(pages, {page_, offset_}, V.gqa ? kv_head_ : 0);
  }

  int kv_head_;
  uint32_t page_ = 0;
  int offset_ = 0;
  Keys keys_;
  RowChunks<V, V.bytes(V.v_dim)> values_;
  uint8_t scales_[Keys::kLoads];
};

}  // namespace mla::hip::MLA_GFX
