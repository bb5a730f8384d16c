// The indexer: one kernel writes the logits, and the next chooses among them. A long row is chosen from in
// parts, and a third kernel then chooses among their finalists. Every list is in the order of the sequence,
// so ties go by position however the row was cut.
#include "kernels/hip/indexer/logits.hpp"
#include "kernels/hip/indexer/radix_select.hpp"

namespace mla::hip::MLA_GFX {

// The choice of one new token.
class TokenChoice {
 public:
  MLA_DEVICE TokenChoice(const IndexerArguments& args, int row)
      : args_(args), row_(row), topk_(args.geometry.topk), sequence_(row / args.q_len) {
    const Sequence now = uniform_sequence(args.sequences, args.page_size.value, args.q_len, sequence_);
    const int query = row - sequence_ * args.q_len;
    lists_ = ChosenKeys::of(args.sequences, args.tensors, now, query, topk_);
    keys_ = stored_rows(args.geometry, greater(now.position_of(query) + 1, 0));
    parts_ = query < now.q_len ? parts_for(keys_, topk_, args.most_parts, kLeastPartKeys) : 0;
  }

  MLA_DEVICE void choose_in_part(int part) const {
    if (part >= parts_) return;
    if (keys_ <= topk_) return write_lists([&](int place) { return place < keys_ ? place : -1; });
    const int part_keys = keys_ / parts_ / kLaneLogits * kLaneLogits;
    const int begin = part * part_keys;
    const uint32_t* grades = args_.keys.of(row_) + begin;
    int32_t* chosen = parts_ == 1 ? lists_.any_list() : finalist_positions() + part * topk_;
    RadixSelect(grades, part + 1 < parts_ ? part_keys : keys_ - begin, topk_).choose(chosen);
    if (parts_ == 1) return write_lists([&](int place) { return chosen[place]; });
    for (int place = thread_index(); place < topk_; place += kThreads) {
      args_.finalists.of(row_)[part * topk_ + place] = grades[chosen[place]];
      chosen[place] += begin;
    }
  }

  MLA_DEVICE void choose_among_finalists() const {
    if (parts_ <= 1) return;
    int32_t* chosen = lists_.any_list();
    RadixSelect(args_.finalists.of(row_), parts_ * topk_, topk_).choose(chosen);
    write_lists([&](int place) { return finalist_positions()[chosen[place]]; });
  }

 private:
  MLA_DEVICE int32_t* finalist_positions() const {
    return args_.finalist_positions + row_ * args_.finalists.stride;
  }

  template <typename PositionAt>
  MLA_DEVICE void write_lists(PositionAt position_at) const {
    for (int place = thread_index(); place < topk_; place += kThreads) {
      const int position = position_at(place);
      lists_.set(place, position, lists_.slot_of(position, args_.sequences, args_.page_size));
    }
  }

  const IndexerArguments& args_;
  int row_;
  int topk_;
  int sequence_;
  ChosenKeys lists_{};
  int keys_ = 0;
  int parts_ = 0;  // 0 if the sequence has no such new token
};

// Rows are the inner index, so that their first parts are spread over the XCDs.
MLA_DEVICE void choose_in_parts(const IndexerArguments& args) {
  const int part = group_index() / args.rows;
  TokenChoice(args, group_index() - part * args.rows).choose_in_part(part);
}

MLA_DEVICE void choose_among_parts(const IndexerArguments& args) {
  TokenChoice(args, group_index()).choose_among_finalists();
}

MLA_KERNEL(index_logits, IndexerArguments, score_lane)
MLA_KERNEL(index_parts, IndexerArguments, choose_in_parts)
MLA_KERNEL(index_finalists, IndexerArguments, choose_among_parts)

}  // namespace mla::hip::MLA_GFX
