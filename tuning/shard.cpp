#include "tuning/shard.hpp"

#include <algorithm>
#include <queue>

#include "base/files.hpp"
#include "tuning/problem_queue.hpp"

namespace mla {

Shard keep_shard(Suite& suite, int index, int count) {
  struct Item {
    double weight;
    std::string identity;
    size_t place;

    auto operator<=>(const Item&) const = default;
  };
  std::vector<Item> items;
  items.reserve(suite.tasks.size());
  for (const Task& task : suite.tasks) {
    items.push_back({tuning_weight(task.problem, false), content_hash(json_text(problem_json(task.problem))),
                     items.size()});
  }
  std::ranges::sort(items, std::greater());

  // The heaviest problem that is left goes to the lightest shard.
  using Load = std::pair<double, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int shard = 0; shard < count; ++shard) loads.emplace(0, shard);
  std::vector<size_t> places;
  std::string identities;
  for (const Item& item : items) {
    const auto [load, shard] = loads.top();
    loads.pop();
    loads.emplace(load + item.weight, shard);
    if (shard == index) places.push_back(item.place);
    identities += item.identity;
  }

  std::ranges::sort(places);
  std::vector<Task> kept;
  kept.reserve(places.size());
  for (const size_t place : places) kept.push_back(std::move(suite.tasks[place]));
  suite.tasks = std::move(kept);
  return {suite.name, content_hash(identities), index, count};
}

}  // namespace mla
