#pragma once

#include "kernels/common/divisor.hpp"
#include "kernels/common/paging.hpp"

namespace mla {

inline constexpr int kMaxSplits = 128;

// A stretch of one sequence: the unit of work of every fused kernel.
struct alignas(16) Segment {
  Sequence sequence;
  int32_t token_begin;
  int32_t token_end;
  int32_t split;
  int32_t splits;      // of this sequence; 0 marks "no work"
  int32_t first_slot;  // split i leaves its partial result in slot first_slot + i
  int32_t lane;        // in a work plan: who does it
  int32_t next;        // in a work plan: the index of that lane's next segment, or 0

  MLA_PORTABLE bool exists() const { return splits > 0; }

  // The same split of the sequence as it is `now`, which may have changed since the plan. The cuts stay, and
  // the outer splits reach to the new ends. So the splits still cover what is seen, though some may be empty.
  MLA_PORTABLE Segment fitted_to(const Sequence& now, int window) const {
    return fitted_from(now, now.first_seen(window));
  }

  MLA_PORTABLE Segment fitted_from(const Sequence& now, int begin) const {
    const int end = now.end_seen(begin);
    Segment fitted = *this;
    fitted.sequence = now;
    fitted.token_begin = split == 0 ? begin : lesser(greater(token_begin, begin), end);
    fitted.token_end = split + 1 == splits ? end : lesser(greater(token_end, begin), end);
    return fitted;
  }
};

// The tokens that some query of a sequence sees, counted in tiles.
struct TiledSpan {
  int begin;
  int end;
  int tile;
  int tiles;

  MLA_PORTABLE TiledSpan(const Sequence& sequence, int window, const Divisor& tile_tokens)
      : begin(sequence.first_seen(window)),
        end(sequence.end_seen(begin)),
        tile(tile_tokens.value),
        tiles(tile_tokens.quotient(end - begin + tile - 1)) {}

  MLA_PORTABLE int token_at(int tile_index) const { return lesser(begin + tile_index * tile, end); }

  // Where a split begins among `splits` near-equal ones. The caller divides, since some can do it faster.
  MLA_PORTABLE int token_at_split(int split, int splits, int tiles_over_splits) const {
    return token_at(split * tiles_over_splits + lesser(split, tiles - tiles_over_splits * splits));
  }
};

// In a plan of this shape, entry i is split i % splits of sequence i / splits.
struct EvenSplits {
  int batch;
  int q_len;
  int page_size;
  int window;
  Divisor tile;
  Divisor splits;
};

// Split number `split` of at most `splits` near-equal ones. None is empty unless the sequence is. The result
// depends on this sequence alone, which is what makes a kernel batch-invariant.
MLA_PORTABLE Segment even_split(const Sequence& sequence, int window, const Divisor& tile,
                                const Divisor& splits, int split) {
  const TiledSpan span(sequence, window, tile);
  const int used = greater(lesser(splits.value, span.tiles), 1);
  const int share = splits.quotient(span.tiles);
  Segment segment{};
  segment.sequence = sequence;
  segment.token_begin = span.token_at_split(split, splits.value, share);
  segment.token_end = span.token_at_split(split + 1, splits.value, share);
  segment.split = split;
  segment.splits = split < used ? used : 0;
  segment.first_slot = sequence.index * splits.value;
  return segment;
}

}  // namespace mla
