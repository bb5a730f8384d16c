// The indexer's logits for the segments of one lane of a plan.
//
// A workgroup holds the Q and the weights of a few new tokens in LDS. Each wave then works alone on tiles of
// 64 keys, which go from the cache straight to registers and into the fp8 MFMA, with heads along m and keys
// along n. Every key is summed in the same order, so its logit does not depend on where a split begins.
#pragma once

#include "kernels/hip/device/either_fp8.hpp"
#include "kernels/hip/fused/dense_segments.hpp"
#include "kernels/hip/indexer/arguments.hpp"

namespace mla::hip::MLA_GFX {

inline constexpr int kKeyStrips = kLanes / 16;

// A lane's quarter of a row of 128 codes. Any will do, as long as Q and K agree.
struct RowQuarter {
  Words4 halves[2];

  MLA_DEVICE static RowQuarter of(const uint8_t* row) {
    const uint8_t* own = row + thread_index() % kLanes / 16 * 16;
    return {{load<Words4>(own), load<Words4>(own + 64)}};
  }

  MLA_DEVICE RowQuarter as_own_fp8() const {
    RowQuarter own;
    MLA_UNROLL
    for (int i = 0; i < 8; ++i) own.halves[i / 4][i % 4] = ocp_as_own(halves[i / 4][i % 4]);
    return own;
  }

  MLA_DEVICE Words2 fragment(int step) const {
    return Words2{halves[step / 2][step % 2 * 2], halves[step / 2][step % 2 * 2 + 1]};
  }
};

struct HeadTile {
  Words4 halves[2][kLanes];
  alignas(16) float weights[16];
};

struct HeadTiles {
  HeadTile tiles[kMostHeadTiles];
};

// A tile's missing heads repeat the last, with a weight of 0.
MLA_DEVICE void load_heads(const IndexerArguments& args, int64_t first_token, int queries, HeadTiles& held) {
  const int heads = args.geometry.heads;
  const int lane = thread_index() % kLanes;
  for (int index = wave_index(); index < queries * args.head_tiles; index += kWaves) {
    const int64_t token = first_token + index / args.head_tiles;
    const int wanted = index % args.head_tiles * 16 + lane % 16;
    const int head = lesser(wanted, heads - 1);
    const RowQuarter codes =
        RowQuarter::of(query_codes(args.tensors, args.geometry.v_dim, token, head, 0)).as_own_fp8();
    const float weight = args.tensors.weights[token * heads + head];
    HeadTile& tile = held.tiles[index];
    tile.halves[0][lane] = codes.halves[0];
    tile.halves[1][lane] = codes.halves[1];
    if (lane < 16) tile.weights[lane] = wanted < heads ? weight : 0;
  }
}

// Lane (n, g) has a quarter of key n of each strip, and the scale of key n of strip g.
struct KeyTile {
  RowQuarter strips[kKeyStrips];
  float scale;
};

// The pages of the tile after next and the bytes of the next are in flight while this one is multiplied.
class KeyLoader {
 public:
  MLA_DEVICE KeyLoader(const IndexerArguments& args, const Segment& segment)
      : args_(args),
        first_entry_(first_page_entry(args.sequences, segment.sequence.index)),
        last_key_(segment.token_end - 1) {}

  MLA_DEVICE void look_up(int first_key) {
    MLA_UNROLL
    for (int strip = 0; strip < kKeyStrips; ++strip)
      strips_[strip] = place_of(first_key + strip * 16 + thread_index() % 16);
    scale_ = place_of(first_key + thread_index() % kLanes);
  }

  MLA_DEVICE KeyTile fetch() const {
    KeyTile tile;
    MLA_UNROLL
    for (int strip = 0; strip < kKeyStrips; ++strip)
      tile.strips[strip] = RowQuarter::of(strips_[strip].in(args_.tensors.k));
    tile.scale = load<float>(scale_.in(args_.key_scales));
    return tile;
  }

 private:
  struct Place {
    uint32_t page;  // the low word of either type
    int offset;

    MLA_DEVICE const uint8_t* in(const mla_pages& pages) const { return slot_address(pages, {page, offset}); }
  };

  // Past the end, the last key is read again.
  MLA_DEVICE Place place_of(int wanted) const {
    const int key = lesser(wanted, last_key_);
    const int entry = args_.page_size.quotient(key);
    const mla_sequences& sequences = args_.sequences;
    return {load<uint32_t>(index_address(sequences.page_ids, sequences.page_id_type, first_entry_ + entry)),
            key - entry * args_.page_size.value};
  }

  const IndexerArguments& args_;
  int64_t first_entry_;
  int last_key_;
  Place strips_[kKeyStrips];
  Place scale_;
};

// Two lanes have parts of the same two sums. The lower gets the first whole, and the higher the second.
MLA_DEVICE float trade_sums(float first, float second, int lane_bit) {
  const bool is_higher = (thread_index() & lane_bit) != 0;
  return (is_higher ? second : first) + shuffle_xor(is_higher ? first : second, lane_bit);
}

// Lane l gets the logit of the tile's key l.
MLA_DEVICE float logit_of(const KeyTile& keys, const HeadTile* tiles, int tile_count) {
  const int lane = thread_index() % kLanes;
  float sums[kKeyStrips] = {};
  for (int index = 0; index < tile_count; ++index) {
    const RowQuarter heads{{tiles[index].halves[0][lane], tiles[index].halves[1][lane]}};
    const auto weights = load<Floats4>(tiles[index].weights + lane / 16 * 4);
    Floats4 products[kKeyStrips] = {};
    MLA_UNROLL
    for (int i = 0; i < 4 * kKeyStrips; ++i) {
      const int step = i / kKeyStrips;
      const int strip = i % kKeyStrips;
      products[strip] =
          mfma_fp8_k32(heads.fragment(step), keys.strips[strip].fragment(step), products[strip]);
    }
    MLA_UNROLL
    for (int i = 0; i < 4 * kKeyStrips; ++i)
      sums[i / 4] += weights[i % 4] * maximum(products[i / 4][i % 4], 0);
  }
  const float even = trade_sums(sums[0], sums[2], 32);
  const float odd = trade_sums(sums[1], sums[3], 32);
  return trade_sums(even, odd, 16) * (kOcpGain * kOcpGain) * keys.scale;
}

// A new token also gets logits for the few keys that only later ones see. The choice leaves them out.
MLA_DEVICE void score_segment(const IndexerArguments& args, const Segment& segment, int first_query,
                              int queries) {
  auto& held = lds<HeadTiles>();
  const int begin = segment.token_begin + wave_index() * kLanes;
  KeyLoader loader(args, segment);
  loader.look_up(begin);
  KeyTile next = loader.fetch();
  loader.look_up(begin + kThreads);
  load_heads(args, segment.sequence.q_begin + first_query, queries, held);
  barrier();
  const int64_t first_row = int64_t{segment.sequence.index} * args.q_len + first_query;
  for (int first = begin; first < segment.token_end; first += kThreads) {
    KeyTile keys = next;
    MLA_UNROLL
    for (RowQuarter& strip : keys.strips) strip = strip.as_own_fp8();
    if (first + kThreads < segment.token_end) {
      next = loader.fetch();
      loader.look_up(first + 2 * kThreads);
    }
    const int key = first + thread_index() % kLanes;
    for (int query = 0; query < queries; ++query) {
      const float logit = logit_of(keys, held.tiles + query * args.head_tiles, args.head_tiles);
      if (key < segment.token_end) args.keys.of(first_row + query)[key] = grade_of(logit);
    }
  }
  barrier();
}

MLA_DEVICE void score_lane(const IndexerArguments& args) {
  const int group = remap_to_xcds(group_index(), args.scoring_groups, args.xcds);
  int entry = args.tasks.quotient(group);
  const int first_query = (group - entry * args.tasks.value) * args.task_queries;
  do {
    const Segment planned = load_uniform(args.plan + entry);
    if (!planned.exists()) return;
    const Sequence now =
        uniform_sequence(args.sequences, args.page_size.value, args.q_len, planned.sequence.index);
    const Segment segment = fitted_to_length(planned, now, keys_to_score(args.geometry, now.kv_len));
    const int queries = lesser(now.q_len - first_query, args.task_queries);
    if (queries > 0 && segment.token_begin < segment.token_end)
      score_segment(reread(args), segment, first_query, queries);
    entry = planned.next;
  } while (entry != 0);
}

}  // namespace mla::hip::MLA_GFX
