#include "tuning/load_trials.hpp"

#include <algorithm>
#include <deque>

#include "kernels/catalog.hpp"
#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

// The default, and then the first `count` scores, with the best built-in kernel's in any case.
CandidateList contenders(const std::optional<Candidate>& fallback, const std::vector<Score>& scores,
                         size_t count) {
  CandidateList list;
  if (fallback) list.add(*fallback);
  bool has_built_in = false;
  for (size_t place = 0; const Score& score : scores) {
    const bool built_in = is_built_in(score.record->candidate.kernel);
    if (place++ < count || (built_in && !has_built_in)) list.add(score.record->candidate);
    has_built_in = has_built_in || built_in;
  }
  return list;
}

CandidateList contenders_at(const Outcome& shape, const ChoiceRules& rules) {
  constexpr size_t kMostContenders = 5;
  constexpr double kCloseSlowdown = 1.1;
  const std::vector<MeasuredLoad> own{{&shape.records, shape.fallback, Purpose::kShape}};
  const CandidateRecord* chosen = choose_route(own, rules);
  if (chosen == nullptr || chosen->candidate == shape.fallback) return {};
  std::vector<Score> scores = scores_on(own);
  std::erase_if(scores, [](const Score& score) { return !score.record->is_finalist(); });
  const size_t close = std::ranges::count_if(
      scores, [&](const Score& score) { return score.slowdown <= kCloseSlowdown * scores.front().slowdown; });
  const bool default_ran = shape.fallback && find_finalist(shape.records, *shape.fallback) != nullptr;
  return contenders(default_ran ? shape.fallback : std::nullopt, scores, std::min(close, kMostContenders));
}

Sweep::Entry entry_with(const Task& task, Purpose purpose, Depth depth, const CandidateList& list) {
  return {task, [list](WorkerPool&) { return list; }, {}, {}, purpose, depth};
}

// One band's loads, from the first to the last.
class BandSearch {
 public:
  BandSearch(const std::vector<Task>& requests, const DeviceDescription& device, Defaults& defaults) {
    constexpr size_t kMostTraceLoads = 12;
    std::vector<Task> listed = requests;
    std::erase_if(listed, [](const Task& task) { return task.problem.each.empty(); });
    const size_t count = std::min(listed.size(), kMostTraceLoads);
    for (size_t index = 0; index < count; ++index)
      loads_.emplace_back(listed[index * listed.size() / count], Purpose::kTrace);
    trial_.request = std::ranges::max(requests, {}, [](const Task& task) {
      return std::pair(task.problem.kv_capacity,
                       task.problem.each.empty() ? task.problem.kv_len : task.problem.kv_capacity);
    });
    for (const Problem& load :
         any_length_loads(trial_.request.problem, device.info.backend == MLA_BACKEND_CPU))
      loads_.emplace_back(Task{load, trial_.request.workloads}, Purpose::kDraw);
    fallback_ = defaults.of(trial_.request.problem);
  }

  // The same band on another page size. Where even the defaults differ, its winners say nothing of these.
  bool follow(const BandSearch& leader) {
    if (leader.fallback_ == fallback_) leader_ = &leader;
    return leader_ != nullptr;
  }

  bool is_done() const { return trial_.outcomes.size() == loads_.size() || is_cut_short_; }

  Sweep::Entry next(const std::function<CandidateList(WorkerPool&, const Task&)>& offers) const {
    constexpr size_t kFinalists = 2;
    const auto& [task, purpose] = loads_.at(trial_.outcomes.size());
    const size_t loads_after = loads_.size() - trial_.outcomes.size() - 1;
    if (!trial_.outcomes.empty()) {
      return entry_with(task, purpose, loads_after == 0 ? Depth::kConfirm : Depth::kScreen,
                        contenders(fallback_, survivors(), kFinalists + std::min<size_t>(loads_after, 5)));
    }
    const CandidateList first =
        contenders(fallback_, leader_ == nullptr ? std::vector<Score>{} : leader_->survivors(), kFinalists);
    const auto offered = [=, task = task, is_led = leader_ != nullptr](WorkerPool& pool) {
      CandidateList list;
      const CandidateList all = offers(pool, task);
      for (const Candidate& candidate : first.candidates) list.add(candidate);
      for (const Candidate& candidate : all.candidates) {
        if (!pool.find(candidate.kernel)->sized_by_capacity && !(is_led && is_built_in(candidate.kernel)))
          list.add(candidate);
      }
      list.refusals = all.refusals;
      return list;
    };
    return {task, offered, {}, {}, purpose, Depth::kScreen};
  }

  void add(Outcome outcome) {
    is_cut_short_ =
        outcome.kind == Outcome::Kind::kOutOfBudget || outcome.kind == Outcome::Kind::kNoWorkingKernel;
    trial_.outcomes.push_back(std::move(outcome));
  }

  RouteTrial& trial() { return trial_; }

 private:
  // Those that have kept up on every load so far, best first.
  std::vector<Score> survivors() const {
    std::vector<Score> scores = scores_on(trial_.loads());
    std::erase_if(scores, [&](const Score& score) {
      const auto was_skipped = [&](const Outcome& outcome) {
        const auto found =
            std::ranges::find(outcome.records, score.record->candidate, &CandidateRecord::candidate);
        return outcome.kind == Outcome::Kind::kMeasured &&
               (found == outcome.records.end() || found->trials.empty());
      };
      return score.most_behind_default > kMostBehindDefault ||
             std::ranges::any_of(trial_.outcomes, was_skipped);
    });
    return scores;
  }

  std::vector<std::pair<Task, Purpose>> loads_;
  std::optional<Candidate> fallback_;  // of the whole band
  const BandSearch* leader_ = nullptr;
  RouteTrial trial_;
  bool is_cut_short_ = false;
};

// Side by side, so that several cards can share them.
void search(Sweep& sweep, std::vector<BandSearch*> searches,
            const std::function<CandidateList(WorkerPool&, const Task&)>& offers) {
  while (!searches.empty()) {
    std::vector<Sweep::Entry> entries;
    entries.reserve(searches.size());
    for (const BandSearch* band : searches) entries.push_back(band->next(offers));
    for (size_t index = 0; Outcome & outcome : sweep.measure(entries))
      searches[index++]->add(std::move(outcome));
    std::erase_if(searches, [](const BandSearch* band) { return band->is_done(); });
  }
}

}  // namespace

std::vector<MeasuredLoad> RouteTrial::loads() const {
  std::vector<MeasuredLoad> all;
  all.reserve(outcomes.size());
  for (const Outcome& outcome : outcomes)
    all.push_back({&outcome.records, outcome.fallback, outcome.purpose});
  return all;
}

std::vector<Outcome> try_on_draws(Sweep& sweep, const std::vector<Outcome>& shapes) {
  constexpr size_t kDrawsOnCpu = 2;
  std::vector<Sweep::Entry> entries;
  for (const Outcome& shape : shapes) {
    const CandidateList list = contenders_at(shape, ChoiceRules::for_device(sweep.device()));
    if (list.candidates.size() < 2) continue;
    std::vector<Problem> draws = draws_around(shape.task.problem);
    if (sweep.device().info.backend == MLA_BACKEND_CPU) draws.resize(kDrawsOnCpu);
    for (const Problem& draw : draws)
      entries.push_back(entry_with({draw, shape.task.workloads}, Purpose::kDraw, Depth::kScreen, list));
  }
  return sweep.measure(entries);
}

std::vector<RouteTrial> try_any_length(Sweep& sweep, const std::vector<Task>& requests,
                                       const std::function<CandidateList(WorkerPool&, const Task&)>& offers,
                                       bool shares_page_sizes) {
  // The largest page size comes first.
  std::map<std::tuple<GeometryKey, int32_t, Band>, std::map<int32_t, std::vector<Task>, std::greater<>>>
      bands;
  for (const Task& task : requests) {
    mla_geometry layer = task.problem.geometry;
    layer.page_size = 1;
    bands[{sort_key(layer), task.problem.q_len, band_of(task.problem.batch)}][task.problem.geometry.page_size]
        .push_back(task);
  }
  Defaults defaults(sweep.device());
  std::deque<BandSearch> searches;
  std::vector<BandSearch*> leaders;
  std::vector<BandSearch*> followers;
  for (const auto& [key, by_page_size] : bands) {
    const BandSearch* leader = nullptr;
    for (const auto& [page_size, tasks] : by_page_size) {
      BandSearch& band = searches.emplace_back(tasks, sweep.device(), defaults);
      (leader != nullptr && band.follow(*leader) ? followers : leaders).push_back(&band);
      if (leader == nullptr && shares_page_sizes) leader = &band;
    }
  }
  search(sweep, leaders, offers);
  search(sweep, followers, offers);
  std::vector<RouteTrial> trials;
  trials.reserve(searches.size());
  for (BandSearch& band : searches) trials.push_back(std::move(band.trial()));
  return trials;
}

std::vector<Task> implied_requests(const std::vector<Outcome>& shapes) {
  constexpr int32_t kShortTokens = 2048;
  constexpr int32_t kLongTokens = 16384;
  std::map<std::pair<GeometryKey, int32_t>, std::vector<Task>> layers;
  for (const Outcome& shape : shapes) {
    const Problem& problem = shape.task.problem;
    if (shape.kind == Outcome::Kind::kMeasured)
      layers[{sort_key(problem.geometry), problem.q_len}].push_back(shape.task);
  }
  std::vector<Task> requests;
  for (const auto& [key, tasks] : layers) {
    const auto [shortest, longest] =
        std::ranges::minmax(tasks, {}, [](const Task& task) { return task.problem.kv_len; });
    // Past its window a sequence costs no more.
    const int32_t window = longest.problem.geometry.window;
    const int32_t enough = window > 0 ? std::clamp(window, kShortTokens, kLongTokens) : kLongTokens;
    if (shortest.problem.kv_len > kShortTokens || longest.problem.kv_len < enough) continue;
    for (Task request : tasks) {
      if (request.problem.each.empty()) request.problem.kv_len = longest.problem.kv_len;
      request.problem.kv_capacity = longest.problem.kv_len;
      requests.push_back(std::move(request));
    }
  }
  return requests;
}

}  // namespace mla
