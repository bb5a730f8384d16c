// What the fields say of a sparse layer's caches and lists.
#pragma once

#include <algorithm>

#include "spec/formats.hpp"

namespace mla {

inline bool is_indexer(const mla_geometry& geometry) { return geometry.op == MLA_OP_INDEXER; }

// Whether it reads token lists and no block table. Engines read their packed latents in no other way.
inline bool is_sparse(const mla_geometry& geometry) {
  if (is_indexer(geometry) || geometry.index_block > 0) return false;
  return geometry.topk > 0 || geometry.compress > 0 ||
         format_of(geometry.kv_format).scaling == Scaling::kPacked;
}

inline int cache_count(const mla_geometry& geometry) {
  return geometry.compress > 0 && !is_indexer(geometry) ? 2 : 1;
}

// Whether a call brings lists, of tokens or of blocks.
inline bool has_lists(const mla_geometry& geometry) {
  return is_sparse(geometry) || geometry.index_block > 0;
}

// A call says what its second cache's pages hold. As in vLLM, ours stand for 256 tokens.
inline int32_t usual_page_size(const mla_geometry& geometry, int cache) {
  return cache == 0 ? geometry.page_size : std::max(256 / geometry.compress, 1);
}

// How a model fills and reads one of its caches. At most one of `window` and `topk` is set.
struct CacheUse {
  int32_t window;
  int32_t topk;
  int32_t tokens_per_entry;

  static CacheUse of(const mla_geometry& geometry, int cache) {
    if (cache == 1) return {0, geometry.topk, geometry.compress};
    return {geometry.window, geometry.compress > 0 ? 0 : geometry.topk, 1};
  }

  int32_t entries(int32_t tokens) const { return tokens / tokens_per_entry; }

  // Of a query token that has this many tokens behind it, itself included.
  int32_t list_length(int32_t tokens) const {
    const int32_t most = std::max(window, topk);
    return most > 0 ? std::min(entries(tokens), most) : entries(tokens);
  }
};

// The most cache rows that such a query token reads, over both caches.
inline int64_t listed_entries(const mla_geometry& geometry, int32_t tokens) {
  if (is_indexer(geometry)) return stored_rows(geometry, tokens);
  if (geometry.chunk > 0) tokens = std::min(tokens, geometry.chunk);
  int64_t entries = 0;
  for (int cache = 0; cache < cache_count(geometry); ++cache)
    entries += CacheUse::of(geometry, cache).list_length(tokens);
  return entries;
}

}  // namespace mla
