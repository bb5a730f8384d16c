// What the indexer's kernels on either kind of GPU agree on.
#pragma once

#include "kernels/common/divisor.hpp"
#include "kernels/common/paging.hpp"

namespace mla {

// An indexer's keys among a sequence's first `tokens`. Where all would be chosen, none needs a logit.
MLA_PORTABLE int keys_to_score(const mla_geometry& geometry, int tokens) {
  const int keys = stored_rows(geometry, tokens);
  return keys > geometry.topk ? keys : 0;
}

// A logit is kept as its grade, a positive integer with the same order. Negative numbers count down from the
// middle, and so both zeros meet there.
MLA_PORTABLE uint32_t grade_of(float logit) {
  constexpr uint32_t kMiddle = 0x80000000;
  const uint32_t bits = bits_of(logit);
  return bits < kMiddle ? kMiddle + bits : kMiddle - (bits - kMiddle);
}

// Rows are those of batch x q_len new tokens.
struct GradeRows {
  uint32_t* grades;
  int64_t stride;

  MLA_PORTABLE uint32_t* of(int64_t row) const { return grades + row * stride; }
};

// The CTAs that share the choice among `keys`. One then chooses among their finalists, so it pays only while
// those are no more than a part's keys.
MLA_PORTABLE int parts_for(int keys, int topk, int most_parts, int least_part_keys) {
  int parts = 1;
  while (parts < most_parts && (parts + 1) * greater((parts + 1) * topk, least_part_keys) <= keys) ++parts;
  return parts;
}

// Where one new token's choice goes.
struct ChosenKeys {
  int32_t* positions;  // either may be null
  int32_t* slots;
  int64_t first_entry;  // of its sequence's pages

  MLA_PORTABLE static ChosenKeys of(const mla_sequences& sequences, const mla_tensors& tensors,
                                    const Sequence& sequence, int query, int topk) {
    const int64_t first = int64_t{sequence.q_begin + query} * topk;
    return {tensors.positions == nullptr ? nullptr : tensors.positions + first,
            tensors.slots == nullptr ? nullptr : tensors.slots + first,
            first_page_entry(sequences, sequence.index)};
  }

  // It can hold the chosen indices until they become positions or slots.
  MLA_PORTABLE int32_t* any_list() const { return positions != nullptr ? positions : slots; }

  MLA_PORTABLE void set(int place, int position, int slot) const {
    if (positions != nullptr) positions[place] = position;
    if (slots != nullptr) slots[place] = slot;
  }

  // -1 where none is wanted.
  MLA_PORTABLE int32_t slot_of(int position, const mla_sequences& sequences, const Divisor& page_size) const {
    if (slots == nullptr || position < 0) return -1;
    const int entry = page_size.quotient(position);
    const int64_t page = read_index(sequences.page_ids, sequences.page_id_type, first_entry + entry);
    return static_cast<int32_t>((page - entry) * page_size.value + position);
  }
};

}  // namespace mla
