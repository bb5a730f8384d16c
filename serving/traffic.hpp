#pragma once

#include "base/random.hpp"
#include "workloads/traces/trace.hpp"

namespace mla::serving {

// A trace's requests, cut into pages.
struct Traffic {
  Trace trace;
  int64_t page_size = 64;
  int64_t block_tokens = 512;

  int64_t pages_of(const Request& request) const {
    return ceil_div(int64_t{request.prompt_tokens} + request.output_tokens, page_size);
  }

  // Those that lie wholly within the prompt's listed blocks.
  int64_t shareable_pages_of(const Request& request) const {
    return std::min<int64_t>(request.prompt_tokens, request.block_count * block_tokens) / page_size;
  }

  // Two pages at the same position hold the same tokens exactly if they have the same author.
  uint64_t author_of(uint32_t id, int64_t position) const {
    const Request& request = trace.requests[id];
    if (position >= shareable_pages_of(request)) return mix(0, id);
    return trace.blocks_of(request)[((position + 1) * page_size - 1) / block_tokens];
  }

  static uint64_t page_key(uint64_t author, int64_t position) { return mix(author, position); }
};

}  // namespace mla::serving
