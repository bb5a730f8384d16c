// How a workgroup comes by a segment's tiles.
//
//   Feed(args, segment, kv_head)  starts to look up pages, so that Q's loads can come next
//   start(segment)                starts the first loads of the cache
//   take(segment, first_token)    starts later ones, and returns this tile once all waves have brought it
#pragma once

#include "kernels/hip/fused/block_loader.hpp"
#include "kernels/hip/fused/list_loader.hpp"
#include "kernels/hip/fused/team.hpp"

namespace mla::hip::MLA_GFX {

template <Variant V>
using Loader = std::conditional_t<V.is_sparse(), ListLoader<V>,
                                  std::conditional_t<V.reads_blocks(), BlockLoader<V>, TileLoader<V>>>;

// LDS has one tile, and the next waits in registers. All waves must be done with a tile before the next
// take().
template <Variant V>
class RegisterFeed : public Loader<V> {
 public:
  template <typename AnySegment>
  MLA_DEVICE RegisterFeed(const AttentionArguments& args, const AnySegment& segment, int kv_head)
      : Loader<V>(args, segment, kv_head) {
    this->look_up(segment.token_begin);
  }

  MLA_DEVICE void start(const Segment& segment) { request(segment.token_begin); }

  MLA_DEVICE const Tile<V>& take(const Segment& segment, int first_token) {
    Tile<V>& tile = lds<GroupLds<V>>().tiles[0];
    this->deposit(tile);
    if (first_token + kTokens < segment.token_end) request(first_token + kTokens);
    barrier();
    return tile;
  }

 private:
  static constexpr int kTokens = Tile<V>::kTokens;
  static_assert(V.threads() == kThreads);

  MLA_DEVICE void request(int first_token) {
    this->fetch();
    this->look_up(first_token + kTokens);
  }
};

template <Variant V>
class RingFeed;

template <Variant V>
using Feed = std::conditional_t<V.has_ring(), RingFeed<V>, RegisterFeed<V>>;

}  // namespace mla::hip::MLA_GFX
