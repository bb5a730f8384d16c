// The waves that serve 16 query rows, and the LDS that all teams of a workgroup share.
#pragma once

#include "kernels/hip/fused/tile.hpp"

namespace mla::hip::MLA_GFX {

// As an MFMA sees it.
struct Lane {
  int n;
  int g;

  MLA_DEVICE int index() const { return 16 * g + n; }

  // Of the four tokens of a strip for which it has scores and weights.
  MLA_DEVICE int token(int strip, int element) const { return strip * 16 + g * 4 + element; }
};

template <Variant V>
struct Team {
  static constexpr int kCount = V.rows / kTileRows;

  MLA_DEVICE static int index() { return kCount == 1 ? 0 : wave_index() / unsigned{V.team_waves()}; }
  MLA_DEVICE static int member() {
    return kCount == 1 ? wave_index() : wave_index() % unsigned{V.team_waves()};
  }

  // A wave that is alone has no registers to keep addresses in, so each call makes it compute them anew.
  MLA_DEVICE static Lane lane() {
    const unsigned thread = V.team_waves() == 1 ? unhoisted(thread_index()) : thread_index();
    return {static_cast<int>(thread % 16), static_cast<int>(thread % kLanes / 16)};
  }
};

template <Variant V>
struct GroupLds {
  struct NoExchange {};
  using Exchange = Floats4[Team<V>::kCount][kWaves][kLanes];

  Tile<V> tiles[V.stages];
  [[no_unique_address]] std::conditional_t<V.team_waves() == 1, NoExchange, Exchange> scores;
};

}  // namespace mla::hip::MLA_GFX
