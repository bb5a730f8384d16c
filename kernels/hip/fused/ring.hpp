// A ring of tiles in gfx950's LDS, which loads fill without passing through registers. While one tile is
// computed, all the others are in flight.
#pragma once

#include "kernels/hip/fused/feed.hpp"

namespace mla::hip::MLA_GFX {

// A direct load puts the bytes of a wave's lanes side by side. So each of four waves has a share of the tile,
// with every fourth token, and each load brings one run of 64 or 128 bytes of all those tokens.
template <Variant V>
struct RingTile {
  static constexpr int kTokens = V.tile_tokens();
  static constexpr unsigned kRunBytes = V.run_bytes();
  static constexpr unsigned kRunLanes = kRunBytes / 16;

  struct Share {
    Words4 runs[V.run_loads()][kLanes];
    // First the pages of the tile that is requested when this one is taken. Then a scale of mxfp4 for each
    // chunk.
    uint32_t words[1 + V.scale_loads()][kLanes];
    uint8_t skew[kRunBytes / kWaves];  // so that neighbouring tokens are on neighbouring banks
  };

  // As RowTile's. The two parts of a position must not carry into the next run.
  struct Row {
    const Share* share;
    unsigned first_lane;

    MLA_DEVICE const uint8_t* codes(unsigned lane_bytes, unsigned step_bytes) const {
      const auto offset = [](unsigned bytes) { return bytes / kRunBytes * 16 * kLanes + bytes % kRunBytes; };
      return reinterpret_cast<const uint8_t*>(&share->runs[0][first_lane]) + offset(lane_bytes) +
             offset(step_bytes);
    }

    // Only the exponent counts.
    MLA_DEVICE float scale(unsigned lane_block, unsigned step_blocks) const {
      const auto offset = [](unsigned block) {
        return block / kRunLanes * 4 * kLanes + block % kRunLanes * 4;
      };
      const auto* bytes = reinterpret_cast<const uint8_t*>(&share->words[1][first_lane]);
      return float_of(uint32_t{bytes[offset(lane_block) + offset(step_blocks)]} << 23);
    }
  };

  Share shares[kWaves];

  // From a token's turn in its share to its place there, and back. An 8-bit transposing read takes tokens
  // that are 16 apart, which would otherwise be on the same banks.
  MLA_DEVICE static unsigned swizzled(unsigned turn) {
    return V.stored == Number::kFp8 ? turn ^ (turn >> 1 & 2) : turn;
  }

  MLA_DEVICE Row keys(unsigned token) const {
    return {&shares[token % kWaves], swizzled(token / kWaves) * kRunLanes};
  }
  MLA_DEVICE Row values(unsigned token) const { return keys(token); }
};

// Page numbers are loaded directly too. For an ordinary load, the compiler would wait until nothing is in
// flight.
template <Variant V>
class RingFeed : public PagedTokens<V> {
 public:
  MLA_DEVICE RingFeed(const AttentionArguments& args, const Segment& segment, int /*kv_head*/)
      : PagedTokens<V>(args, segment) {
    MLA_UNROLL
    for (int stage = 0; stage < kAhead; ++stage)
      first_pages_[stage] = load<uint32_t>(own_entry(segment.token_begin + stage * kTokens).page);
  }

  MLA_DEVICE void start(const Segment& segment) {
    MLA_UNROLL
    for (uint32_t& page : first_pages_) page = unhoisted(page);  // Wait for them all before any direct load.
    MLA_UNROLL
    for (int stage = 0; stage < kAhead; ++stage) {
      const int first_token = segment.token_begin + stage * kTokens;
      if (is_loader() && first_token < segment.token_end) request(stage, first_token, first_pages_[stage]);
    }
  }

  // Past the barrier, all waves are also done with the tile before, whose stage is refilled.
  MLA_DEVICE const Tile<V>& take(const Segment& segment, int first_token) {
    if (first_token + (kAhead - 1) * kTokens < segment.token_end) {
      wait_for_direct_loads<(kAhead - 1) * kTileLoads>();
    } else {
      wait_for_direct_loads<0>();
    }
    barrier();
    const Tile<V>& tile = lds<GroupLds<V>>().tiles[stage_];
    if (is_loader() && first_token + kAhead * kTokens < segment.token_end) {
      request((stage_ + kAhead) % V.stages, first_token + kAhead * kTokens,
              tile.shares[wave_index()].words[0][Team<V>::lane().index()]);
    }
    stage_ = (stage_ + 1) % V.stages;
    return tile;
  }

 private:
  static constexpr int kTokens = Tile<V>::kTokens;
  static constexpr int kAhead = V.stages - 1;
  static constexpr int kTileLoads = 1 + V.run_loads() + V.scale_loads();
  using PagedTokens<V>::args_;

  MLA_DEVICE static bool is_loader() { return V.waves() == kWaves || wave_index() < kWaves; }

  MLA_DEVICE auto own_entry(int first_token) const {
    const unsigned turn = Tile<V>::swizzled(Team<V>::lane().index() / Tile<V>::kRunLanes);
    return this->entry_of(this->clamped(first_token + turn * kWaves + wave_index() % kWaves));
  }

  MLA_DEVICE void request(unsigned stage, int first_token, uint32_t page) const {
    auto& share = lds<GroupLds<V>>().tiles[stage].shares[wave_index()];
    const Slot slot{page, own_entry(first_token).offset};
    const uint8_t* codes = slot_address(args_.tensors.k, slot);
    const int64_t first_chunk = static_cast<unsigned>(unhoisted(RowSharing<V>::chunk(0)));
    MLA_UNROLL
    for (int i = 0; i < V.run_loads(); ++i) {
      const bool may_lack = (i + 1) * V.run_bytes() > V.bytes(kLeastRingDim);
      const int64_t chunk = may_lack ? RowSharing<V>::clamped_chunk(i, V.bytes(args_.geometry.qk_dim))
                                     : first_chunk + i * int64_t{Tile<V>::kRunLanes};
      load_direct<16>(share.runs[i], codes + 16 * chunk);
      if constexpr (V.scale_loads() > 0)
        load_direct<1>(share.words[1 + i], slot_address(args_.tensors.k_scale, slot) + chunk);
    }
    load_direct<4>(share.words[0], own_entry(first_token + kAhead * kTokens).page);
  }

  uint32_t first_pages_[kAhead];
  unsigned stage_ = 0;
};

}  // namespace mla::hip::MLA_GFX
