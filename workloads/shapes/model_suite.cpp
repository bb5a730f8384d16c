#include "workloads/shapes/model_suite.hpp"

namespace mla {
namespace {

std::vector<int32_t> lengths_for(const Stack& stack, const LayerKind& kind) {
  int32_t longest = stack.max_context > 0 ? std::min(stack.max_context, 128 << 10) : 128 << 10;
  // Beyond its window, a layer's work stays the same.
  if (kind.geometry.window > 0) longest = std::min<int64_t>(longest, int64_t{4} * kind.geometry.window);
  std::vector<int32_t> lengths;
  for (int32_t length = 256; 4 * length <= longest; length *= 4) lengths.push_back(length);
  lengths.push_back(longest);
  return lengths;
}

}  // namespace

Suite model_suite(const std::string& name, const std::vector<Stack>& stacks) {
  constexpr int64_t kMostTokens = 1 << 20;
  Suite suite;
  suite.name = name;
  suite.kernels.emplace_back();
  suite.stacks = stacks;
  for (const Stack& stack : stacks) {
    for (const LayerKind& kind : stack.kinds) {
      for (int32_t batch = 1; batch <= 256; batch *= 4) {
        for (const int32_t length : lengths_for(stack, kind)) {
          Problem problem = kind.problem(batch, length);
          problem.ragged = true;
          if (int64_t{batch} * length <= kMostTokens) suite.tasks.push_back({problem, {0}});
        }
      }
    }
  }
  return suite;
}

}  // namespace mla
