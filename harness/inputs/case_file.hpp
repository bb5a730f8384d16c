#pragma once

#include <filesystem>
#include <vector>

#include "harness/inputs/list_patterns.hpp"
#include "harness/verify/judge.hpp"
#include "kernels/common/token_lists.hpp"

namespace mla {

// K or V, as [slot][kv_head] rows.
struct StoredRows {
  std::vector<uint8_t> codes;
  std::vector<uint8_t> scales;  // a float, or one for each KV head, or scale_row_bytes for each row
  int64_t scale_row_bytes = 0;
  int64_t page_bytes = 0;  // of an indexer's pages, which `codes` then holds
};

// A cache of a sparse call, with its lists.
struct StoredCache {
  std::vector<uint8_t> pages;
  int32_t page_size = 0;
  int64_t page_bytes = 0;
  float scale = 1;
  int32_t width = 0;
  std::vector<int32_t> indices;  // [token][width]
  std::vector<int32_t> lens;     // empty if all have the width

  int32_t length(int token) const { return lens.empty() ? width : lens[token]; }
};

// Pages of a sparse layer whose rows follow one another. It has no scale of the whole tensor.
CacheSide side_of_pages(const mla_geometry& geometry, const void* pages, int32_t page_size,
                        int64_t page_bytes);

// One decode call with all its data in host memory, dense, and its expected result.
struct Case {
  mla_geometry geometry{};
  float sm_scale = 0;
  std::vector<int32_t> qo_indptr;
  std::vector<int32_t> kv_lens;
  std::vector<int32_t> block_table;
  std::vector<uint16_t> q;  // An fp8 code takes an element too.
  StoredRows k;
  StoredRows v;  // GQA only
  Expected expected;
  std::vector<float> sinks;
  // Instead of block_table and k. Each query token is then a sequence, as long as its lists together.
  std::vector<StoredCache> listed;
  float q_scale = 1;
  std::vector<int32_t> global_lens;
  BlockLists blocks;
  std::vector<float> weights;

  mla_step step() const;
  int64_t table_width() const { return static_cast<int64_t>(block_table.size() / kv_lens.size()); }
};

// Codes of Q as a device holds them.
std::vector<uint8_t> stored_queries(const mla_geometry& geometry, const std::vector<uint16_t>& codes);

// Rejects a file that is malformed, or whose indices would send a kernel out of bounds.
Case read_case(const std::filesystem::path& path);

}  // namespace mla
