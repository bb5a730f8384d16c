#include "tuning/shard.hpp"

#include <algorithm>
#include <queue>
#include <tuple>
#include <utility>

#include "base/files.hpp"
#include "tuning/problem_queue.hpp"

namespace mla {

Shard keep_shard(Suite& suite, int index, int count) {
  std::vector<std::tuple<double, std::string, size_t>> items;  // weight, identity and place
  items.reserve(suite.tasks.size());
  for (const Task& task : suite.tasks) {
    items.emplace_back(tuning_weight(task.problem, false),
                       content_hash(json_text(problem_json(task.problem))), items.size());
  }
  std::ranges::sort(items, std::greater());

  // The heaviest problem that is left goes to the lightest shard.
  using Load = std::pair<double, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int shard = 0; shard < count; ++shard) loads.emplace(0, shard);
  std::vector<int> shard_of(items.size());
  std::string identities;
  for (const auto& [weight, identity, place] : items) {
    const auto [load, shard] = loads.top();
    loads.pop();
    loads.emplace(load + weight, shard);
    shard_of[place] = shard;
    identities += identity;
  }

  for (size_t place = 0; auto& task : std::exchange(suite.tasks, {})) {
    if (shard_of[place++] == index) suite.tasks.push_back(std::move(task));
  }
  return {suite.name, content_hash(identities), index, count};
}

}  // namespace mla
