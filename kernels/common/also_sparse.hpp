// Lets a dense kernel's splitting serve sparse layers too. To it, each query token is a sequence with one new
// token, whose positions are the entries of its first list and then of its second.
#pragma once

#include <algorithm>

#include "mla/kernel.h"
#include "spec/sparsity.hpp"

namespace mla {

// The lengths are only those to expect. A list may be longer than this step's capacity.
inline mla_config tokens_as_sequences(mla_config config) {
  if (!is_sparse(config.geometry)) return config;
  const auto entries = [&](int32_t tokens) {
    return static_cast<int32_t>(
        std::clamp<int64_t>(listed_entries(config.geometry, tokens), 1, MLA_MAX_KV_LEN));
  };
  const mla_step& step = config.step;
  // So that the splits of a batch-invariant run depend on the capacity only where the lists must.
  const bool is_bounded = config.geometry.topk > 0;
  config.step = {.batch = step.batch * step.q_len,
                 .q_len = 1,
                 .kv_capacity = entries(is_bounded ? MLA_MAX_KV_LEN : step.kv_capacity),
                 .max_kv_len = step.max_kv_len == MLA_ANY_LENGTH ? MLA_ANY_LENGTH : entries(step.max_kv_len)};
  config.geometry.window = 0;
  return config;
}

// For describe.hpp. `plan` gets the step as it was given.
template <typename Kernel>
struct AlsoSparse : Kernel {
  using Params = typename Kernel::Params;

  static auto propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    return Kernel::propose(tokens_as_sequences(config), pinned, exhaustive);
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    return Kernel::workspace_size(tokens_as_sequences(config), params);
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    Kernel::run(tokens_as_sequences(config), params, sequences, tensors, workspace, stream);
  }
};

}  // namespace mla
