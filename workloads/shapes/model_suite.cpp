#include "workloads/shapes/model_suite.hpp"

#include "workloads/shapes/workload.hpp"

namespace mla {
namespace {

std::vector<int32_t> lengths_for(const Stack& stack, const LayerKind& kind) {
  int32_t longest = stack.max_context > 0 ? std::min(stack.max_context, 128 << 10) : 128 << 10;
  // Beyond its window, a layer's work stays the same, unless it has a second cache.
  if (kind.geometry.window > 0 && kind.geometry.compress == 0)
    longest = std::min<int64_t>(longest, int64_t{4} * kind.geometry.window);
  std::vector<int32_t> lengths;
  for (int32_t length = 256; 4 * length <= longest; length *= 4) lengths.push_back(length);
  lengths.push_back(longest);
  return lengths;
}

}  // namespace

Suite model_suite(const std::string& name, const std::vector<Stack>& stacks, const FieldOptions& options) {
  std::vector<int32_t> batches = option_values(options, "batch");
  std::vector<int32_t> q_lens = option_values(options, "q_len");
  const std::vector<int32_t> lengths = option_values(options, "kv_len");
  const int64_t most_tokens = batches.empty() || lengths.empty() ? 1 << 20 : INT64_MAX;
  if (batches.empty()) batches = {1, 4, 16, 64, 256};
  if (q_lens.empty()) q_lens = {1};
  Suite suite;
  suite.name = name;
  suite.kernels.emplace_back();
  suite.stacks = stacks;
  for (const Stack& stack : stacks) {
    for (const LayerKind& kind : stack.kinds) {
      for (const int32_t batch : batches) {
        for (const int32_t length : lengths.empty() ? lengths_for(stack, kind) : lengths) {
          Problem problem = kind.problem(batch, length);
          problem.ragged = true;
          check_cache_size(problem);
          for (const int32_t q_len : q_lens) {
            problem.q_len = q_len;
            if (int64_t{batch} * length <= most_tokens && q_len <= length)
              suite.tasks.push_back({problem, {0}});
          }
          if (suite.tasks.size() > kMostProblems)
            reject("the options give more than {} problems; list fewer values", kMostProblems);
        }
      }
    }
  }
  if (suite.tasks.empty()) {
    reject(
        "the model's grid ends at 1m tokens a batch, and q_len at kv_len, which leaves no problem; give both "
        "--batch and --kv-len, or a lower --q-len");
  }
  return suite;
}

}  // namespace mla
