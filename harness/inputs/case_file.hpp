#pragma once

#include <filesystem>
#include <vector>

#include "harness/verify/judge.hpp"
#include "mla/types.h"

namespace mla {

// K or V, as [slot][kv_head] rows.
struct StoredRows {
  std::vector<uint8_t> codes;
  std::vector<uint8_t> scales;  // one float, or scale_row_bytes for each row
  int64_t scale_row_bytes = 0;
};

// One decode call with all its data in host memory, dense, and its expected result.
struct Case {
  mla_geometry geometry{};
  float sm_scale = 0;
  std::vector<int32_t> qo_indptr;
  std::vector<int32_t> kv_lens;
  std::vector<int32_t> block_table;
  std::vector<uint16_t> q;
  StoredRows k;
  StoredRows v;  // GQA only
  Expected expected;

  mla_step step() const;
  int64_t table_width() const { return static_cast<int64_t>(block_table.size() / kv_lens.size()); }
};

// Rejects a file that is malformed, or whose indices would send a kernel out of bounds.
Case read_case(const std::filesystem::path& path);

}  // namespace mla
