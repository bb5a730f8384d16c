// Which entries of a query token's lists a workgroup serves. Each layer has lists of its own, so only the run
// knows how long they are.
#pragma once

#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/fused/arguments.hpp"

namespace mla::hip::MLA_GFX {

struct ListSegment : Segment {
  ListLengths lengths;
};

MLA_DEVICE const int32_t* list_of(const mla_lists& lists, int token) {
  return lists.indices + token * (lists.token_stride_bytes / 4);
}

// Engines pad short lists with -1. Each wave looks for the last other entry, from the end.
MLA_DEVICE int unpadded_length(const int32_t* list, int width) {
  constexpr int kInFlight = 16;
  constexpr int kSpan = kInFlight * kLanes;
  if (width == 0 || load_uniform(list + width - 1) >= 0) return width;
  for (int end = width; end > 0; end -= kSpan) {
    const int begin = greater(end - kSpan, 0);
    const int first = unhoisted(thread_index() % kLanes);
    int found = 0;
    MLA_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int entry = lesser(first + i * kLanes, end - begin - 1);
      found = list[begin + entry] >= 0 ? entry + 1 : found;
    }
    found = uniform(static_cast<int>(reduce_lanes(static_cast<float>(found), 1, maximum)));
    if (found > 0) return begin + found;
  }
  return 0;
}

MLA_DEVICE ListLengths lengths_of(const ListArguments& args, int token) {
  const auto length = [&](const mla_lists& lists) {
    return lists.lens == nullptr ? unpadded_length(list_of(lists, token), lists.width)
                                 : within_width(lists, load_uniform(lists.lens + token));
  };
  return {length(args.caches[0].lists), length(args.caches[1].lists)};
}

// Entry i is split i % splits of token i / splits.
MLA_DEVICE ListSegment even_list_segment(const ListArguments& args, int entry, int task) {
  const int token = args.splits.quotient(entry);
  const ListLengths lengths = lengths_of(args, token);
  const Segment segment =
      even_split(lengths.as_sequence(token), 0, args.tile, args.splits, entry - token * args.splits.value);
  if (segment.split == 0 && task == 0 && thread_index() == 0) args.firsts[token] = segment;
  return {segment, lengths};
}

// The planned cuts move in proportion to the length. Neighbouring splits round their shared cut alike.
MLA_DEVICE ListSegment planned_list_segment(const AttentionArguments& args, int entry) {
  Segment segment = load_uniform(args.plan + entry);
  if (!segment.exists()) return {segment, {}};
  const ListLengths lengths = lengths_of(args.lists, segment.sequence.index);
  const Sequence now = lengths.as_sequence(segment.sequence.index);
  const float tiles_per_entry = static_cast<float>(ceil_div(now.kv_len, kListTile)) /
                                static_cast<float>(greater(segment.sequence.kv_len, 1));
  const auto moved = [&](int cut) {
    return uniform(static_cast<int>(static_cast<float>(cut) * tiles_per_entry)) * kListTile;
  };
  segment.token_begin = moved(segment.token_begin);
  segment.token_end = moved(segment.token_end);
  return {segment.fitted_to(now, 0), lengths};
}

}  // namespace mla::hip::MLA_GFX
