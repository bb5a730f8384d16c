// Which tokens of a paged sequence a workgroup serves. Lengths may have changed since the plan.
#pragma once

#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/fused/arguments.hpp"

namespace mla::hip::MLA_GFX {

MLA_DEVICE Sequence uniform_sequence(const mla_sequences& sequences, int page_size, int q_len, int index) {
  const Sequence now = read_sequence(sequences, page_size, q_len, index);
  return {index, uniform(now.kv_len), uniform(now.q_begin), uniform(now.q_len)};
}

// The planned split of a sequence that now has `length` tokens, or entries, to work on.
MLA_DEVICE Segment fitted_to_length(const Segment& planned, const Sequence& now, int length) {
  return planned.fitted_to({now.index, length, now.q_begin, now.q_len}, 0);
}

struct DenseSegment : Segment {
  Mask mask;
  Seen seen_by_all;
};

// It has no token that no query sees, so the pages before a window or a chunk may be freed.
MLA_DEVICE DenseSegment dense_segment(const AttentionArguments& args, int entry) {
  const Segment planned = load_uniform(args.plan + entry);
  const Sequence now =
      uniform_sequence(args.sequences, args.page_size.value, args.q_len, planned.sequence.index);
  Mask mask = mask_of(args.geometry, args.sequences, now);
  mask.global_len = uniform(mask.global_len);
  const Seen first = mask.of_query(0);
  const Seen last = mask.of_query(now.q_len - 1);
  Segment segment = fitted_to_length(planned, now, last.end - first.begin);
  segment.token_begin += first.begin;
  segment.token_end += first.begin;
  return {segment, mask, {last.begin, lesser(first.end, segment.token_end)}};
}

}  // namespace mla::hip::MLA_GFX
