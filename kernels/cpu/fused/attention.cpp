#include "kernels/cpu/fused/attention.hpp"

#include <cfloat>
#include <utility>

#include "kernels/common/arena.hpp"

namespace mla::cpu {

FusedAttention::FusedAttention(const mla_config& config, int tile, int64_t slots, void* scratch)
    : tile_(round_up(tile, kTokenGroup)),
      rows_(round_up(group_size(config.geometry) * config.step.q_len, kBlockRows)),
      v_dim_(config.geometry.v_dim),
      sums_floats_(rows_ * (v_dim_ + 2)),
      thread_floats_(sums_floats_ + rows_ * config.geometry.qk_dim +
                     tile_ * (decoded_floats(config.geometry) + kBlockRows)),
      thread_lines_(tile_ * most_key_lines(config.geometry)) {
  Arena arena(scratch);
  thread_memory_ = arena.take<float>(thread_floats_ * config.device.units);
  earlier_sums_ = arena.take<double>(sums_floats_ * config.device.units);
  lines_ = arena.take<const uint8_t*>(thread_lines_ * config.device.units);
  slots_ = arena.take<float>(sums_floats_ * slots * config.geometry.kv_heads);
  scratch_bytes_ = arena.used_bytes();
}

FusedAttention::Sums FusedAttention::sums_at(float* memory) const {
  return {memory, memory + rows_ * v_dim_, memory + rows_ * (v_dim_ + 1)};
}

FusedAttention::Sums FusedAttention::sums_of_split(const Call& call, const Segment& segment,
                                                   int split) const {
  const ptrdiff_t slot = segment.first_slot + split;
  return sums_at(slots_ + (slot * call.geometry.kv_heads + call.kv_head) * sums_floats_);
}

void FusedAttention::attend(const Call& call, const Segment& segment, int thread) const {
  const Call own = call.of_sequence(segment.sequence.index);
  for (int head = 0; head < call.geometry.kv_heads; ++head) attend_head(own.of_head(head), segment, thread);
}

void FusedAttention::attend_alone(const Call& call, const Segment& segment, int thread) const {
  attend_head(call.of_sequence(segment.sequence.index), segment, thread);
}

void FusedAttention::merge(const Call& call, const Segment& segment) const {
  for (int head = 0; head < call.geometry.kv_heads; ++head) merge_head(call.of_head(head), segment);
}

void FusedAttention::attend_head(const Call& call, const Segment& segment, int thread) const {
  const Sequence& sequence = segment.sequence;
  const ptrdiff_t dim = call.geometry.qk_dim;
  const int rows = call.rows_of(sequence);
  float* memory = thread_memory_ + thread * thread_floats_;
  float* queries = memory + sums_floats_;  // [block][column][row of the block]
  float* keys = queries + rows_ * dim;
  float* scores = keys + tile_ * decoded_floats(call.geometry);

  const bool whole = segment.splits == 1;
  const Sums sums = whole ? sums_at(memory) : sums_of_split(call, segment, segment.split);
  std::fill_n(sums.values, sums_floats_, 0.0F);
  std::fill_n(sums.peaks, rows_, -FLT_MAX);
  if (rows % kBlockRows != 0) std::fill_n(queries + (rows - rows % kBlockRows) * dim, kBlockRows * dim, 0.0F);
  for (int row = 0; row < rows; ++row) {
    call.read_query(sequence, row, queries + (row - row % kBlockRows) * dim + row % kBlockRows, kBlockRows);
  }

  // MLA's products fetch the next tile. GQA's are too short to hide that, so it fetches while it decodes.
  const bool products_fetch = call.geometry.op == MLA_OP_MLA;
  double* earlier = earlier_sums_ + thread * sums_floats_;
  int stretch_begin = segment.token_begin;
  for (int begin = segment.token_begin; begin < segment.token_end; begin += tile_) {
    if (begin - stretch_begin >= kStretchTokens) {
      end_stretch(sums, earlier, stretch_begin == segment.token_begin);
      stretch_begin = begin;
    }
    const int tokens = std::min(tile_, segment.token_end - begin);
    const int end = begin + tokens;
    const bool fetched = products_fetch && begin > segment.token_begin;
    const Call::Decoded cache =
        call.read_tokens(sequence, begin, end, fetched ? begin : segment.token_end, keys, tile_);
    const int next_tokens = products_fetch ? std::min(tile_, segment.token_end - end) : 0;
    const Lines next_tile =
        call.list_key_lines(sequence, end, end + next_tokens, lines_ + thread * thread_lines_);
    std::fill(keys + tokens * dim, keys + round_up(tokens, kTokenGroup) * dim, 0.0F);
    for (int row = 0; row < rows; row += kBlockRows) {
      add_tile(call, sequence, row, begin, tokens, queries + row * dim, cache, scores, sums,
               row == 0 ? next_tile : Lines());
    }
  }
  if (stretch_begin > segment.token_begin) {
    end_stretch(sums, earlier, false);
    std::copy_n(earlier, sums_floats_, sums.values);
  }
  for (int row = 0; whole && row < rows; ++row) {
    call.write_row(sequence, row, sums.values + row * v_dim_, sums.peaks[row], sums.totals[row]);
  }
}

// Moves the sums into those of the earlier stretches. The peaks run on.
void FusedAttention::end_stretch(const Sums& sums, double* earlier, bool is_first) const {
  const ptrdiff_t peaks = sums.peaks - sums.values;
  const ptrdiff_t totals = sums.totals - sums.values;
  for (ptrdiff_t row = 0; row < rows_; ++row) {
    const double decay = is_first ? 0 : std::exp(earlier[peaks + row] - sums.peaks[row]);
    const auto move = [&](ptrdiff_t index) {
      earlier[index] = (is_first ? 0 : earlier[index] * decay) + std::exchange(sums.values[index], 0.0F);
    };
    for (ptrdiff_t column = 0; column < v_dim_; ++column) move(row * v_dim_ + column);
    move(totals + row);
    earlier[peaks + row] = sums.peaks[row];
  }
}

void FusedAttention::add_tile(const Call& call, const Sequence& sequence, int first_row, int begin,
                              int tokens, const float* queries, const Call::Decoded& cache, float* scores,
                              const Sums& sums, Lines ahead) const {
  const mla_geometry& geometry = call.geometry;
  const int rows = std::min(kBlockRows, call.rows_of(sequence) - first_row);
  const Seen by_first = call.seen_by(first_row);
  const Seen by_last = call.seen_by(first_row + rows - 1);
  if (begin >= by_last.end || begin + tokens <= by_first.begin) return;
  score_tokens(cache.keys, round_up(tokens, kTokenGroup), geometry.qk_dim, queries, scores,
               ahead.first(ahead.size() / 2));
  call.scale_scores(scores, tokens * kBlockRows);

  const bool all_visible = begin >= by_last.begin && begin + tokens <= by_first.end;
  for (int row = 0; !all_visible && row < rows; ++row) {
    const Seen seen = call.seen_by(first_row + row);
    for (int token = begin; token < begin + tokens; ++token) {
      if (!seen.holds(token)) scores[(token - begin) * kBlockRows + row] = -INFINITY;
    }
  }
  for (ptrdiff_t token = 0; call.may_skip() && token < tokens; ++token) {
    if (call.skips(begin + static_cast<int>(token)))
      std::fill_n(scores + token * kBlockRows, kBlockRows, -INFINITY);
  }

  std::array<float, kBlockRows> rescales{};
  float* values = sums.values + first_row * v_dim_;
  if (soften_scores(scores, tokens, sums.peaks + first_row, sums.totals + first_row, rescales.data())) {
    for (int row = 0; row < rows; ++row) {
      const float rescale = rescales[row];
      for (ptrdiff_t column = 0; rescale != 1 && column < v_dim_; ++column)
        values[row * v_dim_ + column] *= rescale;
    }
  }
  add_values(scores, cache.values, tokens, cache.value_stride, geometry.v_dim, rows, values,
             ahead.subspan(ahead.size() / 2));
}

void FusedAttention::merge_head(const Call& call, const Segment& segment) const {
  const auto split_sums = [&](int split) { return sums_of_split(call, segment, split); };
  for (int row = 0; row < call.rows_of(segment.sequence); ++row) {
    float peak = -FLT_MAX;
    for (int split = 0; split < segment.splits; ++split) peak = std::max(peak, split_sums(split).peaks[row]);
    float* merged = split_sums(0).values + row * v_dim_;
    float total = 0;
    for (int split = 0; split < segment.splits; ++split) {
      const Sums sums = split_sums(split);
      const float weight = std::exp(sums.peaks[row] - peak);
      const float* values = sums.values + row * v_dim_;
      total += weight * sums.totals[row];
      for (ptrdiff_t column = 0; column < v_dim_; ++column) {
        merged[column] = (split == 0 ? 0 : merged[column]) + weight * values[column];
      }
    }
    call.write_row(segment.sequence, row, merged, peak, total);
  }
}

}  // namespace mla::cpu
