// Gathers the rows that a query token's lists name into a tile.
//
// Codes are widened to 16 bits on their way in, which is exact. So the products are those of a 16-bit cache,
// whichever kind of fp8 the card has, and a value is converted once although it is both a key and a value.
#pragma once

#include "kernels/hip/device/either_fp8.hpp"
#include "kernels/hip/fused/list_segments.hpp"
#include "kernels/hip/fused/tile.hpp"

namespace mla::hip::MLA_GFX {

// With the stages of TileLoader. An entry that is skipped loads nothing, and gives a masked row of zeros.
template <Variant V>
class ListLoader {
 public:
  // Of plain fp8, whose rows note their cache's share of it. So no weight outgrows fp16.
  MLA_DEVICE static float scale(const AttentionArguments& args, Side /*side*/, int /*kv_head*/) {
    if constexpr (V.listed != Listed::kFp8) return 1;
    return larger_scale(args.lists) * (args.geometry.kv_format == MLA_KV_FP8 ? kOcpGain : 1);
  }

  MLA_DEVICE ListLoader(const AttentionArguments& args, const ListSegment& segment, int /*kv_head*/)
      : args_(args), token_(segment.sequence.index), lengths_(segment.lengths) {
    if constexpr (V.listed == Listed::kFp8) {
      first_share_ = cache_scale(args.lists.caches[0]) / larger_scale(args.lists);
      second_share_ = cache_scale(args.lists.caches[1]) / larger_scale(args.lists);
    }
  }

  MLA_DEVICE void look_up(int first_token) {
    cache_ = first_token < lengths_.second_begin() ? 0 : 1;
    const int entry = first_token - cache_ * lengths_.second_begin() + Codes::row();
    number_ = -1;
    if (entry < (cache_ == 0 ? lengths_.first : lengths_.second))
      number_ = list_of(reread(args_).lists.caches[cache_].lists, token_)[entry];
  }

  MLA_DEVICE void fetch() {
    const AttentionArguments& args = reread(args_);
    const ListedCache& cache = args.lists.caches[cache_];
    // The host cannot check an entry that is on the card, so one outside the cache is skipped too.
    listed_ = static_cast<uint32_t>(number_) < static_cast<uint32_t>(cache.lists.slot_count);
    row_ = Row{};
    if constexpr (V.listed == Listed::kFp8)
      row_.scales[0] = bits_of(cache_ == 0 ? first_share_ : second_share_);
    if (!listed_) return;
    const Divisor& page_size = args.lists.page_sizes[cache_];
    const int page = page_size.quotient(number_);
    const Slot slot{page, number_ - page * page_size.value};
    const uint8_t* bytes = slot_address(cache.side.codes, slot);
    row_.codes.fetch(bytes, kIsPacked ? kCodeColumns : kCodeBytes * args.geometry.qk_dim);
    if constexpr (kIsPacked) row_.tail.fetch(bytes + kPacking.tail_offset(), 2 * kPackedTail);
    if constexpr (V.listed == Listed::kDsv32)
      row_.scales[0] = load<uint32_t>(bytes + kCodeColumns + 4 * noted_group());
    if constexpr (V.listed == Listed::kDsv4)
      row_.scales = load<Words2>(slot_address(cache.side.scales, slot));
  }

  MLA_DEVICE void deposit(Tile<V>& tile) const {
    uint8_t* bytes = tile.rows[Codes::row()];
    if constexpr (V.listed == Listed::kHalves) {
      row_.codes.copy_to(bytes);
    } else if (V.listed == Listed::kFp8 && args_.geometry.kv_format == MLA_KV_FP8_FNUZ) {
      widen_to(bytes, [](uint32_t word, int /*load_index*/) { return widen_fnuz<kBf16>(word); });
    } else {
      widen_to(bytes, [&](uint32_t word, int load_index) {
        return widen_ocp<kBf16>(word, exact_scale(load_index));
      });
    }
    if constexpr (kIsPacked) row_.tail.copy_to(bytes + 2 * kCodeColumns);
    tile.notes.set_listed(Codes::row(), listed_);
    if constexpr (V.row_scales() > 0)
      tile.notes.set_scale(Codes::row(), noted_group(),
                           float_of(row_.scales[0]) * (kIsPacked ? kOcpGain : 1));
  }

 private:
  static_assert(Tile<V>::kTokens == kListTile);
  static constexpr bool kBf16 = V.stored == Number::kBf16;
  static constexpr bool kIsPacked = V.listed == Listed::kDsv32 || V.listed == Listed::kDsv4;
  static constexpr Packing kPacking =
      packing_of(V.listed == Listed::kDsv32 ? MLA_KV_FP8_DSV32 : MLA_KV_FP8_DSV4);
  static constexpr int kCodeColumns = kIsPacked ? kPacking.scaled_values() : V.qk_dim;
  static constexpr int kCodeBytes = V.listed == Listed::kHalves ? 2 : 1;
  using Codes = RowChunks<V, kCodeColumns * kCodeBytes>;

  struct Row {
    Codes codes;
    RowChunks<V, 2 * kPackedTail> tail;
    Words2 scales;  // all of fp8_dsv4's, or else the bits of the one that this thread notes
  };

  // A cache without slots need have no scale.
  MLA_DEVICE static float cache_scale(const ListedCache& cache) {
    return cache.lists.slot_count == 0 ? 0 : load_uniform(static_cast<const float*>(cache.side.scales.data));
  }

  MLA_DEVICE static float larger_scale(const ListArguments& lists) {
    const auto size = [&](int cache) { return magnitude_of(cache_scale(lists.caches[cache])); };
    return maximum(maximum(size(0), size(1)), __FLT_MIN__);
  }

  MLA_DEVICE static int noted_group() { return Codes::chunk(0) % greater(V.row_scales(), 1); }

  // Powers of two lose nothing in bf16, so fp8_dsv4's scales go into the values. A load spans two groups.
  MLA_DEVICE float exact_scale(int load_index) const {
    if constexpr (V.listed != Listed::kDsv4) return 1;
    const int byte = load_index % 2 * 2 + Codes::chunk(0) * 16 / kPacking.group;
    return Mxfp4::decode_scale(static_cast<uint8_t>(row_.scales[load_index / 2] >> 8 * byte)) * kOcpGain;
  }

  template <typename Widen>
  MLA_DEVICE void widen_to(uint8_t* bytes, Widen widen) const {
    row_.codes.for_each([&](int load_index, int chunk) {
      const Words4 words = row_.codes.words[load_index];
      MLA_UNROLL
      for (int word = 0; word < 4; word += 2) {
        const Words2 low = widen(words[word], load_index);
        const Words2 high = widen(words[word + 1], load_index);
        store(bytes + 32 * chunk + 8 * word, Words4{low[0], low[1], high[0], high[1]});
      }
    });
  }

  const AttentionArguments& args_;
  int token_;
  ListLengths lengths_;
  float first_share_ = 0;
  float second_share_ = 0;
  // Of the tile that was looked up.
  int cache_ = 0;
  int32_t number_ = -1;
  // Of the tile that was fetched.
  bool listed_ = false;
  Row row_;
};

}  // namespace mla::hip::MLA_GFX
