// The tiles of a query token's lists that make up a segment.
//
// Tiles go to the parts in turn. So the parts are equal however long the lists turn out to be, and whether or
// not they are padded with -1.
#pragma once

#include "kernels/cuda/mla/lists/arguments.hpp"

namespace mla::fused::latent {

// How far each cache's list is read.
struct ListEnds {
  int first;
  int second;

  __device__ int of(int cache) const { return cache == 0 ? first : second; }
};

// A tile's entries, spread over the lanes of a warp.
template <int Tokens>
struct ListedTile {
  int place;  // twice its first entry, plus its cache; or -1 past the last tile
  int32_t slots[Tokens / 32];

  __device__ int cache() const { return place & 1; }
  __device__ int first_entry() const { return place >> 1; }
};

template <int Tokens>
class ListWalk {
 public:
  __device__ ListWalk(const ListArguments& args, const Segment& segment)
      : args_(args), token_(segment.sequence.index), begin_(segment.token_begin), end_(segment.token_end) {
    enter(0);
  }

  __device__ ListEnds widths() const { return {args_.sources[0].lists.width, args_.sources[1].lists.width}; }
  __device__ ListEnds lengths() const { return {length_of(0), length_of(1)}; }

  // It only starts the reads.
  __device__ ListedTile<Tokens> next(ListEnds ends) {
    while (tile_ < 0 || tile_ * Tokens >= ends.of(cache_)) {
      if (tile_ < 0) {
        advance();
      } else if (cache_ == 0 && ends.second > 0) {
        enter(1);
      } else {
        return {-1};
      }
    }
    const mla_lists& lists = args_.sources[cache_].lists;
    const int32_t* list = lists.indices + token_ * (lists.token_stride_bytes / 4);
    ListedTile<Tokens> tile{2 * tile_ * Tokens + cache_};
#pragma unroll
    for (int i = 0; i < Tokens / 32; ++i) {
      const int entry = tile_ * Tokens + 32 * i + threadIdx.x % 32;
      tile.slots[i] = list[min(entry, ends.of(cache_) - 1)];
    }
    advance();
    return tile;
  }

 private:
  __device__ int length_of(int cache) const {
    const mla_lists& lists = args_.sources[cache].lists;
    return lists.lens == nullptr ? lists.width : min(lists.lens[token_], lists.width);
  }

  __device__ void enter(int cache) {
    cache_ = cache;
    part_ = begin_;
    tile_ = begin_ - args_.sources[cache].first_part;
  }

  __device__ void advance() {
    ++tile_;
    if (++part_ < end_) return;
    part_ = begin_;
    tile_ += args_.extras.parts.of_token.value - (end_ - begin_);
  }

  const ListArguments& args_;
  int token_;
  int begin_;
  int end_;
  int cache_;
  int part_;
  int tile_;
};

}  // namespace mla::fused::latent
