// Rows of the output past the last sequence's, as a graph has when it is replayed for fewer tokens.
#pragma once

#include "kernels/common/paging.hpp"

namespace mla {

struct Padding {
  mla_rows out;
  float* lse;
  const int32_t* qo_indptr;
  int32_t batch;
  int32_t q_len;
  int32_t heads;
  int32_t v_dim;
  int32_t rows;

  MLA_PORTABLE static Padding of(const mla_sequences& sequences, const mla_tensors& tensors, int batch,
                                 int q_len, int heads, int v_dim) {
    return {tensors.out, tensors.lse, sequences.qo_indptr, batch, q_len, heads, v_dim, tensors.rows};
  }

  // Only the device knows where qo_indptr ends.
  MLA_PORTABLE bool may_exist() const { return rows > (qo_indptr == nullptr ? batch * q_len : 0); }

  // Writes zeros and -inf. Teams take the heads of the rows in turn, and a team's members share a head.
  MLA_PORTABLE void clear(uint32_t team, uint32_t teams, int member, int members) const {
    struct alignas(16) Eight {
      uint64_t low;
      uint64_t high;
    };
    constexpr uint32_t kMinusInfinityBits = 0xFF800000;
    const uint32_t first = qo_indptr == nullptr ? batch * q_len : qo_indptr[batch];
    const uint32_t end = rows * heads;
    for (uint32_t index = first * heads + team; index < end; index += teams) {
      auto* row = reinterpret_cast<Eight*>(row_address(out, index / heads, static_cast<int>(index % heads)));
      for (int eight = member; eight < v_dim / 8; eight += members) row[eight] = {};
      if (member == 0 && lse != nullptr) lse[index] = float_of(kMinusInfinityBits);
    }
  }
};

}  // namespace mla
