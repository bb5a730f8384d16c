#include "harness/inputs/list_patterns.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "base/random.hpp"

namespace mla {
namespace {

EntryList consecutive_entries(int32_t first, int32_t count) {
  EntryList list(count);
  std::iota(list.begin(), list.end(), first);
  return list;
}

// `count` different ones of `entries`, those that every new token would take first.
EntryList rank_entries(const Problem& problem, int32_t entries, int32_t count, Random& random) {
  constexpr int32_t kFirstEntries = 4;
  constexpr int32_t kLongestRun = 16;
  EntryList ranked;
  std::unordered_set<int32_t> taken;
  const auto take = [&](int32_t first, int32_t run) {
    for (int32_t entry = first; entry < std::min(first + run, entries) && std::ssize(ranked) < count;
         ++entry) {
      if (taken.insert(entry).second) ranked.push_back(entry);
    }
  };
  const bool clustered = problem.lists == kClusteredLists;
  if (clustered) {
    take(entries - problem.geometry.topk / 4, problem.geometry.topk / 4);
    take(0, kFirstEntries);
  }
  // Among few that are left, draws would mostly meet taken ones.
  while (std::ssize(ranked) < std::min(count, entries / 2)) {
    const int32_t first = clustered ? entries - random.log_uniform(1, entries) : random.below(entries);
    take(first, clustered ? 1 + random.below(kLongestRun) : 1);
  }
  if (std::ssize(ranked) == count) return ranked;
  EntryList rest = consecutive_entries(0, entries);
  random.shuffle(rest);
  for (const int32_t entry : rest) take(entry, 1);
  return ranked;
}

// It starts with -1, and a long one has enough of them in a row to fill a tile or a split.
EntryList with_holes_and_repeats(const EntryList& list, Random& random) {
  constexpr size_t kGapAt = 100;
  constexpr size_t kGapEntries = 130;
  EntryList irregular{-1};
  for (size_t index = 0; index < list.size(); ++index) {
    if (index == kGapAt) irregular.insert(irregular.end(), kGapEntries, -1);
    irregular.push_back(list[index]);
    const int32_t luck = random.below(16);
    if (luck < 2) irregular.push_back(-1);
    if (luck == 2 || index == 1) irregular.push_back(list[index / 2]);
  }
  return irregular;
}

}  // namespace

std::vector<EntryList> draw_lists(const Problem& problem, int cache, int sequence, int32_t length) {
  const CacheUse use = CacheUse::of(problem.geometry, cache);
  Random random(mix(mix(sequence, length), cache));
  const bool selects = use.topk > 0 && use.entries(length) > use.topk;
  const int32_t distinct = problem.distinct_entries(cache, length);
  const EntryList ranked =
      selects ? rank_entries(problem, use.entries(length), distinct, random) : EntryList{};
  std::vector<EntryList> lists;
  for (int query = 0; query < problem.q_len; ++query) {
    EntryList& list = lists.emplace_back();
    if (selects) {
      const int64_t own = problem.unshared_entries();
      const int64_t shared = use.topk - own;
      list.assign(ranked.begin(), ranked.begin() + shared);
      for (int64_t next = query * own; next < (query + 1) * own; ++next)
        list.push_back(ranked[shared + next % (distinct - shared)]);
      if (problem.lists == kClusteredLists) std::ranges::sort(list);
    } else {
      const int32_t tokens = std::max(length - (problem.q_len - 1 - query), 0);
      list = consecutive_entries(use.entries(tokens) - use.list_length(tokens), use.list_length(tokens));
    }
    if (problem.lists == kIrregularLists && !list.empty()) list = with_holes_and_repeats(list, random);
  }
  return lists;
}

BlockLists draw_blocks(const Problem& problem, int sequence, int32_t length) {
  const mla_geometry& geometry = problem.geometry;
  const int32_t blocks = ceil_div(length, geometry.index_block);
  const int lists = std::max(geometry.index_lists, 1);
  Problem drawn = problem.of_blocks();
  const bool irregular = problem.lists == kIrregularLists;
  if (irregular) drawn.lists = kUniformLists;
  const int32_t most = drawn.geometry.topk;
  BlockLists result{irregular ? most + 3 : most};
  result.blocks.assign(size_t{1} * problem.q_len * lists * result.width, -1);
  for (int list = 0; list < lists && blocks > 0; ++list) {
    const auto chosen = blocks > most ? draw_lists(drawn, 0, sequence * lists + list, blocks)
                                      : std::vector(problem.q_len, consecutive_entries(0, blocks));
    for (size_t query = 0; query < chosen.size(); ++query) {
      EntryList own = chosen[query];
      if (std::ranges::count(own, blocks - 1) == 0) own.back() = blocks - 1;
      if (irregular) own.insert(own.begin(), {-1, own[own.size() / 2], -1});
      std::ranges::copy(own, &result.blocks[(query * lists + list) * result.width]);
    }
  }
  return result;
}

BlockLists draw_blocks(const Problem& problem) {
  BlockLists all;
  for (int sequence = 0; const int32_t length : problem.kv_lens()) {
    const BlockLists own = draw_blocks(problem, sequence++, length);
    all.width = own.width;
    all.blocks.insert(all.blocks.end(), own.blocks.begin(), own.blocks.end());
  }
  return all;
}

}  // namespace mla
