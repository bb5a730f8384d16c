#include <algorithm>
#include <ranges>
#include <set>

#include "base/escapes.hpp"
#include "leaderboard/boards.hpp"
#include "reports/page/page.hpp"
#include "reports/page/rivals.hpp"
#include "reports/table_selection.hpp"
#include "spec/problem_names.hpp"
#include "store/current.hpp"
#include "tuning/applied_candidate.hpp"
#include "tuning/candidate_record.hpp"
#include "tuning/stored_fit.hpp"

namespace mla {
namespace {

constexpr size_t kMostMessageBytes = 2000;

double tidy(double value) { return std::round(value * 1e3) / 1e3; }

// Values that many rows share are listed once, and the rows give their places.
template <typename Key>
struct Catalog {
  std::map<Key, size_t> places;
  Json items = Json::array();

  template <typename Describe>
  size_t place_of(const Key& key, Describe&& describe) {
    const auto [place, is_new] = places.try_emplace(key, items.size());
    if (is_new) items.push_back(describe());
    return place->second;
  }
};

class Gatherer {
 public:
  Gatherer(const Store& store, const TableFilter& filter, const std::vector<std::string>& database_options)
      : store_(store), filter_(filter), database_options_(database_options), runs_(store.runs()) {}

  Json gather() {
    Json data{{"version", MLA_VERSION}};
    add_series(data);
    add_history(data);
    data["leaderboard"] = leaderboard_json(build_leaderboard(store_, {.series = filter_}));
    data["problems"] = std::move(problems_.items);
    data["candidates"] = std::move(candidates_.items);
    data["messages"] = std::move(messages_.items);
    return data;
  }

 private:
  size_t place_of(const Problem& problem) {
    return problems_.place_of(problem_path(problem), [&] {
      const std::string plane = fmt::format("{}, q_len {}{}{}", workload_title(problem), problem.q_len,
                                            problem.ragged ? ", ragged" : "", problem.lists_text());
      return Json{{"workload", problem.each.empty() ? plane : problem_title(problem)},
                  {"title", problem_title(problem)},
                  {"batch", problem.batch},
                  {"kv_len", problem.kv_len},
                  {"bytes", problem.bytes()}};
    });
  }

  // A candidate is listed once for each way in which it ran.
  size_t place_of(const Candidate& candidate, const Problem& problem, const Series& series) {
    const AppliedCandidate ran = apply_candidate(candidate, problem, series.device.info);
    return candidates_.place_of({candidate, ran.text()}, [&] {
      Json object = candidate_json(candidate);
      object.update(Json{{"text", ran.text()}, {"is_ours", is_project_kernel(candidate.kernel)}});
      if (ran.cut != AppliedCandidate::Cut::kUnknown) object["splits"] = ran.splits_text();
      if (ran.cut == AppliedCandidate::Cut::kCounted) object["most_splits"] = ran.most;
      return object;
    });
  }

  // Times compare only within one, and one version of the timing method.
  static std::string setting_of(const Series& series) {
    return series.device.fingerprint() + ", mode " + kModes.of(series.mode);
  }

  static bool is_outdated(int version, const Series& series) {
    return version != method_version(series.device, series.mode);
  }

  void add_series(Json& data) {
    Json& list = data["series"] = Json::array();
    std::set<std::pair<std::string, std::string>> seen;
    for (const RunRecord& record : std::views::reverse(runs_)) {
      const Series& series = record.run.series;
      if (filter_.admits(series) && seen.emplace(series.label, setting_of(series)).second &&
          list.size() < kMostReportedSeries)
        list.push_back(series_json(record));
    }
    data["series_left_out"] = seen.size() - list.size();
  }

  Json series_json(const RunRecord& latest) {
    const Series& series = latest.run.series;
    const RoutingTable table = current_table(store_, series);
    Json shapes = Json::array();
    Json any_length = Json::array();
    Json failures = Json::array();
    size_t trials = 0;
    const std::vector<History> histories = current_trials(store_, series);
    Rivals rivals(series, histories);
    for (const History& history : histories) {
      trials += history.trials.size();
      const std::vector<CandidateRecord> records = records_of(history);
      const Problem& problem = history.problem;
      add_failures(failures, series, problem, records);
      const Route* route = table.find(problem.geometry, problem.step()).route;
      const CandidateRecord* routed = route == nullptr ? nullptr : find_working(records, route->candidate);
      if (history.is_shape()) {
        const bool is_timed = routed != nullptr && routed->is_finalist();
        Json& shape =
            shapes.emplace_back(shape_json(series, problem, records, is_timed ? routed : best_of(records)));
        if (is_timed) shape["rivals"] = rivals.times_on(history, records);
        if (is_outdated(history.trials.back().method_version, series)) shape["outdated"] = true;
      } else if (routed != nullptr && problem.kv_capacity > 0 && history.purpose != Purpose::kHoldout) {
        any_length.push_back(
            {{"workload", fmt::format("{}, q_len {}, any length", workload_title(problem), problem.q_len)},
             {"winner", place_of(routed->candidate, problem, series)},
             {"time_us", tidy(routed->time_us())},
             {"rivals", rivals.times_on(history, records)}});
      }
    }
    return {{"label", series.label},
            {"device", series.device.name},
            {"backend", kBackends.of(series.device.info.backend)},
            {"driver", series.device.driver},
            {"mode", kModes.of(series.mode)},
            {"setting", setting_of(series)},
            {"measured_at", latest.started_at},
            {"trials", trials},
            {"unfinished", unfinished_problems(store_, series).size()},
            {"export_command",
             "mla-tune " + shell_command(table_export_words(store_, series, database_options_))},
            {"shapes", std::move(shapes)},
            {"any_length", std::move(any_length)},
            {"failures", std::move(failures)}};
  }

  // `times` is flat, three numbers a candidate: its place, its time, and 1 for a finalist.
  Json shape_json(const Series& series, const Problem& problem, const std::vector<CandidateRecord>& records,
                  const CandidateRecord* winner) {
    Json shape{{"problem", place_of(problem)}};
    if (winner != nullptr) {
      shape["winner"] = place_of(winner->candidate, problem, series);
      shape["time_us"] = tidy(winner->time_us());
      shape["floor_us"] = tidy(winner->trials.back().floor_us.value_or(0));
      shape["rel_error"] = winner->rel_error();
    }
    Json& times = shape["times"] = Json::array();
    for (const CandidateRecord& record : records) {
      if (!record.works()) continue;
      times.insert(times.end(), {place_of(record.candidate, problem, series), tidy(record.time_us()),
                                 record.is_finalist() ? 1 : 0});
    }
    return shape;
  }

  // Each is a problem, a candidate and a message.
  void add_failures(Json& failures, const Series& series, const Problem& problem,
                    const std::vector<CandidateRecord>& records) {
    for (const CandidateRecord& record : records) {
      const Trial* failure = record.failure();
      if (failure == nullptr) continue;
      const std::pair message{kStatuses.of(failure->status), failure->message.substr(0, kMostMessageBytes)};
      failures.push_back(Json::array(
          {place_of(problem), place_of(record.candidate, problem, series), messages_.place_of(message, [&] {
             return Json{{"status", message.first}, {"text", message.second}};
           })}));
    }
  }

  // Of all labels, since builds are told apart by them. A run's `times` are flat too: problem, candidate,
  // time.
  void add_history(Json& data) {
    TableFilter any_label = filter_;
    any_label.label.clear();
    Json& list = data["runs"] = Json::array();
    std::map<int64_t, std::pair<size_t, const Series*>> places;
    for (const RunRecord& record : runs_) {
      if (!any_label.admits(record.run.series)) continue;
      places[record.run.id] = {list.size(), &record.run.series};
      list.push_back({{"label", record.run.series.label},
                      {"setting", setting_of(record.run.series)},
                      {"started_at", record.started_at},
                      {"commit", record.source_commit},
                      {"method_version", record.method_version},
                      {"outdated", is_outdated(record.method_version, record.run.series)},
                      {"trials", record.trials},
                      {"times", Json::array()}});
    }
    for (const Progression& progression : store_.progressions(kLastRound)) {
      const size_t problem = place_of(progression.problem);
      for (const Progression::Step& step : progression.steps) {
        if (!places.contains(step.run)) continue;
        const auto [place, series] = places.at(step.run);
        Json& times = list[place]["times"];
        times.insert(times.end(),
                     {problem, place_of(step.candidate, progression.problem, *series), tidy(step.time_us)});
      }
    }
  }

  const Store& store_;
  const TableFilter& filter_;
  const std::vector<std::string>& database_options_;
  std::vector<RunRecord> runs_;
  Catalog<std::string> problems_;
  Catalog<std::pair<Candidate, std::string>> candidates_;
  Catalog<std::pair<std::string, std::string>> messages_;
};

}  // namespace

Json page_data(const Store& store, const TableFilter& filter,
               const std::vector<std::string>& database_options) {
  return Gatherer(store, filter, database_options).gather();
}

}  // namespace mla
