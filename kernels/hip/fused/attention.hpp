// Attention of 16 query rows over the segments of one lane of a plan.
//
// Four waves copy a tile of the cache to LDS and start the loads of the next. Each multiplies a part of the
// tile by Q, and they exchange the scores through LDS. Then each makes the softmax of all the scores, and
// multiplies the weights by its quarter of V's columns.
//
// Both products are transposed, with query rows along n. So a lane serves one row throughout, and the scores
// come out of the first MFMA in the layout in which the second takes the weights.
//
// A sparse layer differs only in where a segment and its rows come from: see list_segments.hpp and
// list_loader.hpp. So does a layer that reads blocks: see block_loader.hpp.
#pragma once

#include "kernels/hip/fused/block_loader.hpp"
#include "kernels/hip/fused/dense_segments.hpp"
#include "kernels/hip/fused/list_loader.hpp"
#include "kernels/hip/fused/scorer.hpp"

namespace mla::hip::MLA_GFX {

// The query row of a lane. Lanes beyond the last row repeat it, and write nothing.
struct QueryRow {
  bool exists;
  int query;
  int head;
};

template <Variant V>
using Loader = std::conditional_t<V.is_sparse(), ListLoader<V>,
                                  std::conditional_t<V.reads_blocks(), BlockLoader<V>, TileLoader<V>>>;

// The online softmax of a lane's row, and its share of the row's sums. Scores are in base 2.
template <Variant V>
class Accumulator {
 public:
  MLA_DEVICE Accumulator(const AttentionArguments& args, const Segment& segment, const QueryRow& row)
      : args_(args), segment_(segment), row_(row) {}

  // Lists need none, since their tiles bring masks.
  MLA_DEVICE void set_mask(const DenseSegment& segment) {
    seen_by_all_ = segment.seen_by_all;
    const Seen own = segment.mask.of_query(row_.query);
    seen_ = {own.begin - token_of(0, 0), lesser(own.end, segment.token_end) - token_of(0, 0)};
  }

  MLA_DEVICE void add_tile(const Tile<V>& tile, int first_token) {
    Floats4 scores[kStrips + kStrips % 2] = {};
    MLA_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) scores[strip] = Scorer<V>::scores_of(tile, strip);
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
      const uint8_t* rows[8];
      MLA_UNROLL
      for (int i = 0; i < 8; ++i)
        rows[i] = tile.rows[token_of((strip + i / 4) % kStrips, i % 4)] + Tile<V>::kValuesOffset;
      HalfProducts<V>::add_values(rows, (wave_index() * 16 + thread_index() % 16) * kColumns,
                                  HalfProducts<V>::weights(scores[strip], scores[strip + 1]), sums_);
    }
  }

  MLA_DEVICE void write(const AttentionArguments& args) const {
    const mla_geometry& geometry = args.geometry;
    const float value_scale =
        Loader<V>::scale(args, Side::kValue, args.group_heads.quotient(uniform(row_.head)));
    const float unit = exp2_of(-HalfProducts<V>::kPeakExponent);
    const float total = reduce_lanes(total_, 16, add) * unit;
    if (!row_.exists) return;
    const bool writes_total = thread_index() < 16;
    if (segment_.splits > 1) {
      const int64_t index = int64_t{segment_.first_slot + segment_.split} * args.partials.rows +
                            row_.query * geometry.heads + row_.head;
      if (writes_total) args.partials.weights[index] = {peak_, total};
      return for_each_eight(geometry.v_dim, value_scale * unit, [&](int column, Floats4 low, Floats4 high) {
        store(args.partials.sums + index * geometry.v_dim + column, low);
        store(args.partials.sums + index * geometry.v_dim + column + 4, high);
      });
    }
    const int64_t token = segment_.sequence.q_begin + row_.query;
    if (writes_total && args.tensors.lse != nullptr)
      args.tensors.lse[token * geometry.heads + row_.head] = (peak_ + log2_of(total)) * kLn2;
    const float sink = sink_weight(geometry, args.tensors.sinks, row_.head, peak_);
    for_each_eight(geometry.v_dim, total == 0 ? 0 : value_scale * unit / (total + sink),
                   [&](int column, Floats4 low, Floats4 high) {
                     store(row_address(args.tensors.out, token, row_.head) + column,
                           floats_to_halves(output_dtype(geometry), low, high));
                   });
  }

 private:
  static constexpr int kStrips = Scorer<V>::kStrips;
  static constexpr int kColumns = kLaneColumns<V>;

  MLA_DEVICE static int lane_group() { return thread_index() % kLanes / 16; }
  MLA_DEVICE static int token_of(int strip, int element) { return strip * 16 + lane_group() * 4 + element; }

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
    MLA_UNROLL
    for (Floats4& sum : sums_) sum *= decay;
    update(scores, [&](float score, int /*token*/) {
      constexpr float kExponent = HalfProducts<V>::kPeakExponent;
      const float weight = exp2_of(kExponent == 0 ? score - peak : score - peak + kExponent);
      total_ += weight;
      return weight;
    });
  }

  // Register r of sums_[c] is column c of those that lane 4 g + r read, so a lane's results are neighbours.
  template <typename Visit>
  MLA_DEVICE void for_each_eight(int v_dim, float scale, Visit visit) const {
    const auto sum = [&](int i) { return sums_[i % kColumns][i / kColumns] * scale; };
    const int first = unhoisted((wave_index() * 16 + lane_group() * 4) * kColumns);
    MLA_UNROLL
    for (int i = 0; i < 4 * kColumns; i += 8) {
      const int column = first + i;
      if (column >= v_dim) break;
      visit(column, Floats4{sum(i), sum(i + 1), sum(i + 2), sum(i + 3)},
            Floats4{sum(i + 4), sum(i + 5), sum(i + 6), sum(i + 7)});
    }
  }

  const AttentionArguments& args_;
  const Segment& segment_;
  QueryRow row_;
  Seen seen_by_all_{};
  Seen seen_{};  // by this lane's row, less the lane's first token in a tile
  float peak_ = kNoPeak;
  float total_ = 0;  // of this lane's tokens
  Floats4 sums_[kColumns] = {};
};

template <Variant V, typename AnySegment>
MLA_DEVICE void attend_segment(const AttentionArguments& args, const AnySegment& segment, int kv_head,
                               const QueryRow& row) {
  constexpr int kTokens = Tile<V>::kTokens;
  Accumulator<V> accumulator(args, segment, row);
  if (segment.token_begin < segment.token_end) {
    auto& tile = lds<Tile<V>>();
    Loader<V> loader(args, segment, kv_head);
    loader.look_up(segment.token_begin);
    Scorer<V> scorer(args, segment.sequence.q_begin + row.query, row.head);
    loader.fetch();
    loader.look_up(segment.token_begin + kTokens);
    if constexpr (!V.has_lists()) accumulator.set_mask(segment);
    scorer.prepare(args, args.tensors.sm_scale * Loader<V>::scale(args, Side::kKey, kv_head) * kLog2E);
    for (int first = segment.token_begin; first < segment.token_end; first += kTokens) {
      loader.deposit(tile);
      if (first + kTokens < segment.token_end) {
        loader.fetch();
        loader.look_up(first + 2 * kTokens);
      }
      barrier();
      scorer.score(tile);
      barrier();
      accumulator.add_tile(tile, first);
      barrier();
    }
  }
  accumulator.write(reread(args));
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

// A task's rows, where row r is head r % group_heads of new token r / group_heads.
struct RowRange {
  int first;
  int end;
};

template <Variant V>
MLA_DEVICE RowRange rows_of(const AttentionArguments& args, int row_tile, int q_len) {
  const int heads = args.group_heads.value;
  if constexpr (!V.reads_blocks()) return {row_tile * kTileRows, q_len * heads};
  const int query = args.blocks.query_tiles.quotient(row_tile);
  return {query * heads + (row_tile - query * args.blocks.query_tiles.value) * kTileRows,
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
    const auto [first_row, rows] = rows_of<V>(args, row_tile, segment.sequence.q_len);
    if (segment.exists() && first_row < rows) {
      const int wanted = first_row + thread_index() % kTileRows;
      const int row = lesser(wanted, rows - 1);
      const int query = args.group_heads.quotient(row);
      attend_segment<V>(reread(args), segment, kv_head,
                        {wanted < rows, query, row + (kv_head - query) * args.group_heads.value});
    }
    entry = segment.next;
  } while (entry != 0);
}

}  // namespace mla::hip::MLA_GFX

#define MLA_HIP_ATTENTION_KERNEL(name, ...) \
  MLA_KERNEL(name, AttentionArguments, attend<MLA_HIP_VARIANT(__VA_ARGS__)>)
