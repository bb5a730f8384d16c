// Small attention calls, written down as functions.
#pragma once

#include <functional>

#include "harness/inputs/case_file.hpp"
#include "spec/geometry.hpp"
#include "spec/problem.hpp"

namespace mla::test {

// `column` runs on through all KV heads.
using CacheValues = std::function<float(int sequence, int position, int column)>;

struct CaseSpec {
  mla_geometry geometry = default_geometry();
  std::vector<int32_t> kv_lens;
  std::vector<int32_t> q_lens;  // empty means 1 each
  float sm_scale = 0.135234F;
  float cache_scale = 1;
  float value_scale = 1;
  std::function<float(int64_t index)> query = [](int64_t) { return 0.0F; };
  CacheValues key;
  CacheValues value;  // GQA only
};

mla_geometry geometry_of(mla_kv_format format, int page_size = 64, int heads = 16);
mla_geometry gqa_geometry(mla_kv_format format, int heads, int kv_heads, int dim, int page_size = 16);

// With shuffled pages, NaN in every slot that no query sees, and the reference's result.
Case make_case(const CaseSpec& spec);

// One page of ones, which every entry of the block table names, under a Q of zeros.
Case shared_page_of_ones(const mla_geometry& geometry, int batch, int kv_len);

inline float counting(int /*sequence*/, int position, int /*column*/) {
  return static_cast<float>(position + 1);
}
inline float ones(int /*sequence*/, int /*position*/, int /*column*/) { return 1; }

// Standard normal values as a function of a seed and an index.
float normal_at(uint64_t seed, uint64_t index);

// Those rounded to quarters, which fp8 holds.
std::function<float(int64_t index)> normal_in_quarters(uint64_t seed);

// Normal Q, K and V. In GQA, tokens differ in size, so that each needs its own scale.
CaseSpec random_values(const mla_geometry& geometry, std::vector<int32_t> kv_lens, uint64_t seed);

// What a perfect kernel gives, in bf16.
Observed rounded(const Expected& expected);

// The worst error among one KV head's rows when a token of a generated bf16 problem is left out.
double error_of_losing(const Problem& problem, int lost, int kv_head);

}  // namespace mla::test
