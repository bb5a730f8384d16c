#pragma once

#include "kernels/common/divisor.hpp"
#include "kernels/common/paging.hpp"

namespace mla::fused {

// One sequence's part of the page table, for the load warps.
class PageList {
 public:
  // Returns how many entries it has.
  __device__ int64_t open(const mla_sequences& sequences, int sequence) {
    const int64_t first = first_page_entry(sequences, sequence);
    ids_ = static_cast<const int32_t*>(index_address(sequences.page_ids, sequences.page_id_type, first));
    return sequences.kv_indptr == nullptr ? sequences.table_width
                                          : first_page_entry(sequences, sequence + 1) - first;
  }

  template <typename Args>
  __device__ const int32_t* entry_of(const Args& args, int token) const {
    return entry(args.sequences, args.page_size.quotient(token));
  }

  template <typename Args>
  __device__ Slot slot_of(const Args& args, int token) const {
    const int page = args.page_size.quotient(token);
    return {static_cast<uint32_t>(*entry(args.sequences, page)), token - page * args.page_size.value};
  }

 private:
  // Page ids are below 2^31, so the low word of a 64-bit one will do.
  __device__ const int32_t* entry(const mla_sequences& sequences, uint32_t page) const {
    return ids_ + (page << sequences.page_id_type);
  }

  const int32_t* ids_ = nullptr;
};

}  // namespace mla::fused
