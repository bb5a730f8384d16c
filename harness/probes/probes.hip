#include "harness/probes/hip_arguments.hpp"
#include "kernels/hip/device/vectors.hpp"

namespace mla::hip::MLA_GFX {

MLA_DEVICE void generate(const FillArguments& args) {
  const int blocks = args.job.row_blocks();
  const int64_t count = args.job.rows() * blocks;
  for (int64_t item = group_index() * kThreads + thread_index(); item < count;
       item += args.groups * kThreads) {
    const auto block = static_cast<int>(item % blocks);
    args.job.write(item / blocks, block, block + 1);
  }
}

template <bool Streaming>
MLA_DEVICE Words4 fold_words(const ReadArguments& args) {
  constexpr int kInFlight = 8;
  Words4 folded = {};
  for (int64_t first = int64_t{group_index()} * kInFlight * kThreads + thread_index(); first < args.ends[2];
       first += int64_t{args.groups} * kInFlight * kThreads) {
    Words4 words[kInFlight];
    MLA_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      // Reading the last word again costs less than a branch, which would wait for the loads before it.
      const int64_t index = lesser(first + i * kThreads, args.ends[2] - 1);
      const auto in_span = [&](int span) {
        return static_cast<const Words4*>(args.starts[span]) +
               (span == 0 ? index : index - args.ends[span - 1]);
      };
      const Words4* address = index < args.ends[0]   ? in_span(0)
                              : index < args.ends[1] ? in_span(1)
                                                     : in_span(2);
      words[i] = Streaming ? load_streaming(address) : *address;
    }
    MLA_UNROLL
    for (const Words4& word : words) folded ^= word;
  }
  return folded;
}

// Neighbouring threads share a row, as in the attention kernels.
template <bool Streaming>
MLA_DEVICE Words4 fold_rows(const ListedCache& cache, int groups) {
  constexpr int kSharers = 8;
  constexpr int kInFlight = 9;
  const auto row_words = static_cast<int>(cache.side.format.bytes() / 16);
  const int member = thread_index() % kSharers;
  Words4 folded = {};
  for (int64_t entry = (group_index() * kThreads + thread_index()) / kSharers; entry < cache.lists.width;
       entry += groups * (kThreads / kSharers)) {
    const Slot slot = cache.slot(cache.index(0, static_cast<int>(entry)));
    const auto* row = reinterpret_cast<const Words4*>(cache.side.codes_at(slot, 0));
    for (int first = member; first < row_words; first += kInFlight * kSharers) {
      Words4 words[kInFlight];
      MLA_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const Words4* address = row + lesser(first + i * kSharers, row_words - 1);
        words[i] = Streaming ? load_streaming(address) : *address;
      }
      // Scales that lie apart take a line at most, in which the row's threads have a byte each.
      if (member < cache.side.format.scale_bytes()) folded[0] |= cache.side.scales_at(slot, 0)[member];
      MLA_UNROLL
      for (const Words4& word : words) folded |= word;
    }
  }
  return folded;
}

// The loads must seem to matter.
MLA_DEVICE void use(Words4 folded, uint32_t* sink) {
  if ((folded[0] ^ folded[1] ^ folded[2] ^ folded[3]) == 0x600DF00D) *sink = 1;
}

MLA_DEVICE void read_only(const ReadArguments& args) {
  use(args.streaming != 0 ? fold_words<true>(args) : fold_words<false>(args), args.sink);
}

MLA_DEVICE void gather_only(const GatherArguments& args) {
  const ReadArguments& spans = args.spans;
  MLA_UNROLL
  for (const ListedCache& cache : args.caches)
    use(spans.streaming != 0 ? fold_rows<true>(cache, spans.groups) : fold_rows<false>(cache, spans.groups),
        spans.sink);
  read_only(spans);
}

MLA_DEVICE void pass_time(const DelayArguments& args) {
  const uint64_t end = clock_10ns() + uint64_t{100} * args.microseconds;
  while (thread_index() == 0 && clock_10ns() < end) {
  }
}

MLA_KERNEL(probe_fill, FillArguments, generate)
MLA_KERNEL(probe_read, ReadArguments, read_only)
MLA_KERNEL(probe_gather, GatherArguments, gather_only)
MLA_KERNEL(probe_delay, DelayArguments, pass_time)

}  // namespace mla::hip::MLA_GFX
