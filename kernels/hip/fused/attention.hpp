// Attention of 16 to 128 query rows over the segments of one lane of a plan.
//
// Four waves bring a tile of the cache to LDS, while the one before is computed: through registers
// (feed.hpp), or on gfx950 by direct loads into a ring of tiles (ring.hpp). A team of waves serves each 16
// rows, and all teams share the tile. In a team of four, each wave multiplies a part of the tile by Q, and
// they exchange the scores through LDS. Then each makes the softmax of all the scores, and multiplies the
// weights by its quarter of V's columns. From 64 rows on a team is one wave, which exchanges nothing.
//
// Both products are transposed, with query rows along n. So a lane serves one row throughout, and the scores
// come out of the first MFMA in the layout in which the second takes the weights.
//
// A sparse layer differs only in where a segment and its rows come from: see list_segments.hpp and
// list_loader.hpp. So does a layer that reads blocks: see block_loader.hpp.
#pragma once

#include "kernels/hip/fused/dense_segments.hpp"
#include "kernels/hip/fused/feed.hpp"
#include "kernels/hip/fused/scorer.hpp"
#include "kernels/hip/fused/values.hpp"

namespace mla::hip::MLA_GFX {

// The query row of a lane. Lanes beyond the last row repeat it, and write nothing.
struct QueryRow {
  bool exists;
  int query;
  int head;
};

// A task's rows, where row r is head r % group_heads of new token r / group_heads.
struct RowRange {
  int first;
  int end;
};

template <Variant V>
MLA_DEVICE QueryRow own_row(const AttentionArguments& args, int kv_head, RowRange rows) {
  const int wanted = rows.first + Team<V>::index() * kTileRows + Team<V>::lane().n;
  const int row = lesser(wanted, rows.end - 1);
  const int query = args.group_heads.quotient(row);
  return {wanted < rows.end, query, row + (kv_head - query) * args.group_heads.value};
}

// The online softmax of a lane's row, and its share of the row's sums. Scores are in base 2.
template <Variant V>
class Accumulator {
 public:
  MLA_DEVICE Accumulator(const AttentionArguments& args, const Segment& segment)
      : args_(args), segment_(segment) {}

  // Lists need none, since their tiles bring masks.
  MLA_DEVICE void set_mask(const DenseSegment& segment, const QueryRow& row) {
    seen_by_all_ = segment.seen_by_all;
    const Seen own = segment.mask.of_query(row.query);
    const int first = Team<V>::lane().token(0, 0);
    seen_ = {own.begin - first, lesser(own.end, segment.token_end) - first};
  }

  MLA_DEVICE void add_tile(const Tile<V>& tile, typename Scorer<V>::Scores of_tile, int first_token) {
    Floats4* scores = of_tile.strips;
    if (args_.geometry.soft_cap != 0) {
      const float cap = args_.geometry.soft_cap * kLog2E;
      update(scores, [&](float score, int /*token*/) { return soft_capped(score, cap); });
    }
    if constexpr (V.has_lists()) {
      MLA_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) scores[strip] += tile.notes.masks(strip);
    } else {
      mask(scores, first_token);
    }
    turn_into_weights(scores);
    if constexpr (V.row_scales() > 0) {  // A wave's columns of V share a scale.
      MLA_UNROLL
      for (int strip = 0; strip < kStrips; ++strip)
        scores[strip] *= tile.notes.scales(strip, wave_index() * V.row_scales() / kWaves);
    }
    MLA_UNROLL
    for (int strip = 0; strip < kStrips; strip += 2) {
      Values<V>::add(tile, strip, (strip + 1) % kStrips,
                     HalfProducts<V>::weights(scores[strip], scores[strip + 1]), sums_);
    }
  }

  MLA_DEVICE void write(const AttentionArguments& args, const QueryRow& row) const {
    const mla_geometry& geometry = args.geometry;
    const float value_scale =
        Feed<V>::scale(args, Side::kValue, args.group_heads.quotient(uniform(row.head)));
    const float unit = exp2_of(-HalfProducts<V>::kPeakExponent);
    const float total = reduce_lanes(total_, 16, add) * unit;
    if (!row.exists) return;
    const bool writes_total = Team<V>::member() == 0 && Team<V>::lane().g == 0;
    if (segment_.splits > 1) {
      const int64_t index = int64_t{segment_.first_slot + segment_.split} * args.partials.rows +
                            row.query * geometry.heads + row.head;
      if (writes_total) args.partials.weights[index] = {peak_, total};
      return for_each_four(geometry.v_dim, value_scale * unit, [&](int column, Floats4 sums) {
        store(args.partials.sums + index * geometry.v_dim + column, sums);
      });
    }
    const int64_t token = segment_.sequence.q_begin + row.query;
    if (writes_total && args.tensors.lse != nullptr)
      args.tensors.lse[token * geometry.heads + row.head] = (peak_ + log2_of(total)) * kLn2;
    const float sink = sink_weight(geometry, args.tensors.sinks, row.head, peak_);
    uint16_t* out = row_address(args.tensors.out, token, row.head);
    const int dtype = output_dtype(geometry);
    for_each_four(geometry.v_dim, total == 0 ? 0 : value_scale * unit / (total + sink),
                  [&](int column, Floats4 sums) { store(out + column, floats_to_halves(dtype, sums)); });
  }

 private:
  static constexpr int kStrips = Scorer<V>::kStrips;

  // The function also gets the token, counted from the lane's first.
  template <typename Function>
  MLA_DEVICE static void update(Floats4* scores, Function function) {
    MLA_UNROLL
    for (int i = 0; i < 4 * kStrips; ++i)
      scores[i / 4][i % 4] = function(scores[i / 4][i % 4], i / 4 * 16 + i % 4);
  }

  MLA_DEVICE void mask(Floats4* scores, int first_token) const {
    if (seen_by_all_.begin <= first_token && seen_by_all_.end >= first_token + Tile<V>::kTokens) return;
    const int begin = seen_.begin - first_token;
    const int end = seen_.end - first_token;
    update(scores, [&](float score, int token) { return token >= begin && token < end ? score : kMasked; });
  }

  MLA_DEVICE void turn_into_weights(Floats4* scores) {
    float peak = peak_;
    MLA_UNROLL
    for (int i = 0; i < 4 * kStrips; ++i) peak = maximum(peak, scores[i / 4][i % 4]);
    peak = reduce_lanes(peak, 16, maximum);
    const float decay = exp2_of(peak_ - peak);
    peak_ = peak;
    total_ *= decay;
    if (!V.has_ring() || decay != 1) {  // After the first few tiles, a peak seldom rises.
      MLA_UNROLL
      for (Floats4& sum : sums_) sum *= decay;
    }
    update(scores, [&](float score, int /*token*/) {
      constexpr float kExponent = HalfProducts<V>::kPeakExponent;
      const float weight = exp2_of(kExponent == 0 ? score - peak : score - peak + kExponent);
      total_ += weight;
      return weight;
    });
  }

  // Of neighbouring columns. v_dim is whole blocks.
  template <typename Visit>
  MLA_DEVICE void for_each_four(int v_dim, float scale, Visit visit) const {
    const int first = unhoisted(Values<V>::first_column());
    MLA_UNROLL
    for (int four = 0; four < kLaneSums<V>; four += 2) {
      if (first + Values<V>::column_of(four) >= v_dim) break;
      MLA_UNROLL
      for (int i = four; i < four + 2; ++i)
        visit(first + Values<V>::column_of(i), Values<V>::four_of(sums_, i) * scale);
    }
  }

  const AttentionArguments& args_;
  const Segment& segment_;
  Seen seen_by_all_{};
  Seen seen_{};  // by this lane's row, less the lane's first token in a tile
  float peak_ = kNoPeak;
  float total_ = 0;  // of this lane's tokens
  Floats4 sums_[kLaneSums<V>] = {};
};

template <Variant V, typename AnySegment>
MLA_DEVICE void attend_segment(const AttentionArguments& args, const AnySegment& segment, int kv_head,
                               RowRange rows) {
  static_assert(sizeof(GroupLds<V>) == V.lds_bytes());
  Accumulator<V> accumulator(args, segment);
  if (segment.token_begin < segment.token_end) {
    const QueryRow row = own_row<V>(args, kv_head, rows);
    Feed<V> feed(args, segment, kv_head);
    Scorer<V> scorer(args, segment.sequence.q_begin + row.query, row.head);
    feed.start(segment);
    if constexpr (!V.has_lists()) accumulator.set_mask(segment, row);
    scorer.prepare(args, args.tensors.sm_scale * Feed<V>::scale(args, Side::kKey, kv_head) * kLog2E);
    for (int first = segment.token_begin; first < segment.token_end; first += Tile<V>::kTokens) {
      const Tile<V>& tile = feed.take(segment, first);
      accumulator.add_tile(tile, scorer.scores_of(tile), first);
      if constexpr (!V.has_ring()) barrier();
    }
    if constexpr (V.has_ring()) barrier();  // The next segment refills every stage at once.
  }
  const AttentionArguments& now = reread(args);
  accumulator.write(now, own_row<V>(now, kv_head, rows));
}

// An entry of the plan, for the lengths as they are now.
template <Variant V>
MLA_DEVICE auto segment_at(const AttentionArguments& args, int entry, int task) {
  if constexpr (V.is_sparse()) {
    return args.lists.firsts == nullptr ? planned_list_segment(args, entry)
                                        : even_list_segment(args.lists, entry, task);
  } else if constexpr (V.reads_blocks()) {
    return block_segment(args, entry, task);
  } else {
    return dense_segment(args, entry);
  }
}

template <Variant V>
MLA_DEVICE RowRange rows_of(const AttentionArguments& args, int row_tile, int q_len) {
  const int heads = args.group_heads.value;
  if constexpr (!V.reads_blocks()) return {row_tile * V.rows, q_len * heads};
  const int query = args.blocks.query_tiles.quotient(row_tile);
  return {query * heads + (row_tile - query * args.blocks.query_tiles.value) * V.rows,
          lesser(query + 1, q_len) * heads};
}

template <Variant V>
MLA_DEVICE void attend(const AttentionArguments& args) {
  const int group = remap_to_xcds(group_index(), args.groups, args.xcds);
  int entry = args.tasks.quotient(group);
  const int task = group - entry * args.tasks.value;
  const int kv_head = args.row_tiles.quotient(task);
  const int row_tile = task - kv_head * args.row_tiles.value;
  do {
    const auto segment = segment_at<V>(reread(args), entry, task);
    const RowRange rows = rows_of<V>(args, row_tile, segment.sequence.q_len);
    if (segment.exists() && rows.first < rows.end) attend_segment<V>(reread(args), segment, kv_head, rows);
    entry = segment.next;
  } while (entry != 0);
}

}  // namespace mla::hip::MLA_GFX

#define MLA_HIP_ATTENTION_KERNEL(name, ...)                                         \
  MLA_KERNEL_OF((MLA_HIP_VARIANT(__VA_ARGS__).threads()), name, AttentionArguments, \
                attend<MLA_HIP_VARIANT(__VA_ARGS__)>)
