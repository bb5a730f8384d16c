#pragma once

#include "harness/inputs/generator.hpp"
#include "kernels/common/token_lists.hpp"

namespace mla::hip {

struct FillArguments {
  Fill job;
  int32_t groups;
};

// Spans end to end, in 16-byte words.
struct ReadArguments {
  const void* starts[3];
  int64_t ends[3];
  int32_t groups;
  int32_t streaming;
  uint32_t* sink;
};

// The rows that each cache's one list names, and then the spans.
struct GatherArguments {
  ListedCache caches[2];
  ReadArguments spans;
};

struct DelayArguments {
  int32_t microseconds;
};

}  // namespace mla::hip
