// The caches and lists of a sparse call on a device. Operands owns the caches' memory, and copies it.
#pragma once

#include <map>

#include "harness/inputs/case_file.hpp"
#include "harness/inputs/list_patterns.hpp"
#include "harness/probes/probes.hpp"

namespace mla {

class ListedCaches {
 public:
  ListedCaches(Device& device, const Case& data);
  // Only the pages that a list touches exist. They are shuffled, and page 0 is left to hold NaN.
  ListedCaches(Device& device, const Problem& problem);

  size_t bytes() const { return bytes_; }  // of one copy

  void write(const Case& data, std::byte* memory) const;
  // The listed rows are made on the host, and the other rows of their pages are NaN. `coarse_queries` may be
  // empty.
  void generate(const Problem& problem, uint64_t seed, std::byte* memory, const Buffer& queries,
                const Buffer& coarse_queries) const;

  // Of a problem: how its lists end. After a length come slots that hold NaN.
  void end_lists(bool with_lengths, bool odd_width);

  void describe(const std::byte* memory, mla_tensors& tensors) const;
  void add_spans(std::vector<Span>& spans) const;  // of the lists and the scales

  // Of a problem: each cache with one list of all the rows that are read.
  Gathered gathered(const std::byte* memory) const;

 private:
  struct Cache {
    int32_t page_size;
    int64_t page_bytes;
    size_t offset_bytes = 0;
    Buffer scale = {};
    Buffer indices = {};
    Buffer lens = {};
    mla_lists lists = {};
    // Only for a problem.
    std::vector<std::vector<int32_t>> slots = {};  // for each query token
    std::vector<std::map<int32_t, int32_t>> pages =
        {};  // for each sequence, from its own numbers to the pool's
    Buffer distinct_slots = {};
  };

  void place(Cache& cache, int64_t pages, float scale);
  void upload_lists(Cache& cache, int32_t width, const std::vector<int32_t>& indices,
                    const std::vector<int32_t>& lens) const;
  void add_drawn_cache(const Problem& problem, int index);

  Device& device_;
  mla_geometry geometry_;
  std::vector<Cache> caches_;
  size_t bytes_ = 0;
};

}  // namespace mla
