#pragma once

#include <cmath>

#include "spec/fields.hpp"
#include "spec/spelling.hpp"

namespace mla::test {

inline const std::string kSmallGqa = "op=gqa heads=6 kv_heads=2 qk_dim=64 v_dim=64 page_size=16 ";
inline const std::string kSmallMla = "heads=4 page_size=16 ";
inline const std::string kIndexer = "op=indexer kv_format=fp8_indexer q_dtype=fp8 qk_dim=128 v_dim=128 ";

// From "heads=4 chunk=32 q_len=2". A later word wins.
inline Problem problem_of(const std::string& fields, std::vector<int32_t> lengths) {
  Problem problem{.batch = static_cast<int32_t>(lengths.size()),
                  .kv_len = std::ranges::max(lengths),
                  .each = std::move(lengths)};
  for (const std::string& word : words_in(fields)) {
    const Field& field = field_named(word.substr(0, word.find('=')));
    field.set(problem, field.parse(word.substr(word.find('=') + 1)));
  }
  problem.sm_scale = 1 / std::sqrt(problem.geometry.qk_dim);
  check_geometry_is_valid(problem.geometry);
  return problem;
}

}  // namespace mla::test
