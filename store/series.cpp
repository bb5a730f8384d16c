#include "store/series.hpp"

#include <algorithm>
#include <functional>
#include <set>

namespace mla {

std::vector<RunRecord> latest_runs(const Store& store) {
  std::vector<RunRecord> runs = store.runs();
  std::ranges::sort(runs, std::greater(), [](const RunRecord& record) { return record.run.id; });
  std::set<decltype(Series().key())> seen;
  std::erase_if(runs, [&](const RunRecord& record) { return !seen.insert(record.run.series.key()).second; });
  std::ranges::reverse(runs);
  return runs;
}

std::optional<RunRecord> choose_series(std::vector<RunRecord> latest, const TableFilter& filter,
                                       const std::string& database) {
  const auto narrow_to = [&](const TableFilter& wanted) {
    const auto admitted = [&](const RunRecord& record) { return wanted.admits(record.run.series); };
    if (std::ranges::none_of(latest, admitted)) return false;
    std::erase_if(latest, std::not_fn(admitted));
    return true;
  };
  if (!narrow_to(filter)) return std::nullopt;
  narrow_to({.label = kDefaultLabel, .mode = filter.mode.empty() ? kModes.of(Mode::kGraph) : filter.mode});
  const auto has_first_label = [&](const RunRecord& record) {
    return record.run.series.label == latest.front().run.series.label;
  };
  if (std::ranges::all_of(latest, has_first_label)) narrow_to({.mode = kModes.of(Mode::kGraph)});
  if (latest.size() > 1)
    reject("{}: it holds {}; choose with --label, --mode, --backend or --device", database,
           series_list(latest));
  return latest.front();
}

std::string series_list(const std::vector<RunRecord>& latest) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> texts;
  for (auto record = latest.rbegin(); record != latest.rend() && texts.size() < kMostListed; ++record) {
    const Series& series = record->run.series;
    texts.push_back(fmt::format("'{}' (mode {}, on {})", series.label, kModes.of(series.mode),
                                series.device.fingerprint()));
  }
  if (latest.size() > kMostListed) texts.push_back(fmt::format("{} more", latest.size() - kMostListed));
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace mla
