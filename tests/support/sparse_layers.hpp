#pragma once

#include "spec/problem.hpp"

namespace mla::test {

// One cache, as in DeepSeek V3.2.
inline Problem one_cache(mla_kv_format format, int heads, int topk, std::vector<int32_t> lengths,
                         int q_len = 1) {
  Problem problem{.sm_scale = 0.135234,
                  .batch = static_cast<int32_t>(lengths.size()),
                  .kv_len = std::ranges::max(lengths),
                  .q_len = q_len,
                  .each = std::move(lengths)};
  problem.geometry.kv_format = format;
  problem.geometry.q_dtype = format_of(format).default_q_dtype;
  problem.geometry.heads = heads;
  problem.geometry.topk = topk;
  return problem;
}

// A window, a compressed cache and sinks, as in DeepSeek V4.
inline Problem two_caches(mla_kv_format format, int heads, int topk, int compress,
                          std::vector<int32_t> lengths, int q_len = 1) {
  Problem problem = one_cache(format, heads, topk, std::move(lengths), q_len);
  problem.sm_scale = 0.0441942;
  problem.geometry.qk_dim = 512;
  problem.geometry.window = 128;
  problem.geometry.compress = compress;
  problem.geometry.sinks = 1;
  return problem;
}

}  // namespace mla::test
