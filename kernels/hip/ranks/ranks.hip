// mla_merge, with a wave for each row. Rows may have any width and alignment, so values are read singly.
#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/ranks/arguments.hpp"

namespace mla::hip::MLA_GFX {

MLA_DEVICE void merge_ranks_of(const mla_merge_args& job, int64_t row) {
  constexpr int kInFlight = 8;
  const int64_t rows = job.tokens * job.heads;
  float peak = kNoPeak;
  for (int rank = 0; rank < job.ranks; ++rank) peak = maximum(peak, job.lses[rank * rows + row]);
  const auto weight_of = [&](float logit) { return exp2_of((logit - peak) * kLog2E); };
  float total = 0;
  for (int rank = 0; rank < job.ranks; ++rank) total += weight_of(job.lses[rank * rows + row]);
  const float sink = job.sinks == nullptr ? 0 : weight_of(job.sinks[row % job.heads]);
  const float scale = total == 0 ? 0 : 1 / (total + sink);

  for (int first = thread_index() % kLanes; first < job.v_dim; first += kInFlight * kLanes) {
    float sums[kInFlight] = {};
    for (int rank = 0; rank < job.ranks; ++rank) {
      const float lse = job.lses[rank * rows + row];
      if (lse == kMasked) continue;
      const uint16_t* part = static_cast<const uint16_t*>(job.outs) + (rank * rows + row) * job.v_dim;
      MLA_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        sums[i] += weight_of(lse) * half_to_float(job.dtype, part[lesser(first + i * kLanes, job.v_dim - 1)]);
    }
    uint16_t* out = static_cast<uint16_t*>(job.out) + row * job.v_dim;
    MLA_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kLanes < job.v_dim) out[first + i * kLanes] = encode_half(job.dtype, sums[i] * scale);
    }
  }
  if (job.lse != nullptr && thread_index() % kLanes == 0) job.lse[row] = peak + log2_of(total) * kLn2;
}

MLA_DEVICE void merge_ranks_of_rows(const RankArguments& args) {
  for (int64_t row = group_index() * kWaves + wave_index(); row < args.job.tokens * args.job.heads;
       row += args.groups * kWaves)
    merge_ranks_of(args.job, row);
}

MLA_KERNEL(merge_ranks, RankArguments, merge_ranks_of_rows)

}  // namespace mla::hip::MLA_GFX
