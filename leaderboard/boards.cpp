#include "leaderboard/boards.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "harness/timing/statistics.hpp"
#include "leaderboard/shapes.hpp"
#include "store/current.hpp"
#include "store/series.hpp"
#include "tuning/candidate_record.hpp"
#include "tuning/stored_fit.hpp"

namespace mla {
namespace {

constexpr double kLeastDifference = 0.02;  // of two times that are no tie

// Two standard errors of the difference, and never less than what two runs of one kernel differ by.
bool is_tie(const BoardRow& faster, const BoardRow& slower) {
  return std::log(slower.geomean_us / faster.geomean_us) <=
         std::max(2 * std::hypot(faster.noise, slower.noise), kLeastDifference);
}

// Rounds lie further apart in time than samples, so they show drift that the samples hide.
BoardCell cell_of(const EntryResult& result) {
  std::vector<double> samples;
  std::vector<double> medians;
  for (const std::vector<double>& round : result.rounds_us) {
    if (round.empty()) continue;
    samples.insert(samples.end(), round.begin(), round.end());
    medians.push_back(median(round));
  }
  if (samples.empty()) reject("the database is damaged (a result has no time); choose another --db");
  return {median(samples),
          result.floor_us,
          result.rel_error,
          std::max(relative_noise(samples), relative_noise(medians)),
          result.read_several_formats ? kMixedFormat : kKvFormats.of(result.problem.geometry.kv_format),
          result.candidate.text()};
}

EntryResult result_of(const Problem& problem, const CandidateRecord& record) {
  EntryResult result{
      problem, record.candidate, {}, record.trials.back().floor_us.value_or(0), record.rel_error()};
  for (const Trial& trial : record.trials) {
    if (trial.round > 0) result.rounds_us.push_back(trial.samples_us);
  }
  return result;
}

std::string key_of(const Problem& problem) { return json_text(problem_json(shape_of(problem))); }

struct Category {
  std::string kv_format;
  int precision;
  Mode mode;
  int method_version;

  auto operator<=>(const Category&) const = default;

  bool admits(const mla_geometry& geometry) const {
    return geometry.precision <= precision &&
           (kv_format == kMixedFormat || kv_format == kKvFormats.of(geometry.kv_format));
  }
};

Category category_of(const SuiteRun& run, const EntryRecord& entry) {
  Category category{"", MLA_PRECISION_EXACT, run.series.mode, run.method_version};
  for (const EntryResult& result : entry.results) {
    const std::string format = cell_of(result).kv_format;
    category.kv_format = category.kv_format.empty() || category.kv_format == format ? format : kMixedFormat;
    category.precision = std::max(category.precision, result.problem.geometry.precision);
  }
  return category;
}

// A row in the making: its best cell for each shape so far.
struct DraftRow {
  std::string kind;
  std::string remark;
  std::map<std::string, BoardCell> cells;

  void offer(const std::string& shape, const EntryResult& result) {
    const BoardCell cell = cell_of(result);
    const auto [place, is_new] = cells.try_emplace(shape, cell);
    if (!is_new && cell.time_us < place->second.time_us) place->second = cell;
  }
};

DraftRow draft_of(const EntryRecord& entry) {
  DraftRow draft{entry.kind, entry.remark, {}};
  for (const EntryResult& result : entry.results) draft.offer(key_of(result.problem), result);
  return draft;
}

RowOrigin origin_of(const SuiteRun& run, const EntryRecord& entry = {}) {
  return {entry.author, run.started_at, entry.hash, run.source_commit};
}

EarlierVersion version_of(const SuiteRun& run, const EntryRecord& entry) {
  EarlierVersion version{origin_of(run, entry), kStatuses.of(entry.status), kModes.of(run.series.mode),
                         run.method_version};
  if (entry.results.empty()) return version;
  std::vector<double> times;
  for (const auto& [shape, cell] : draft_of(entry).cells) times.push_back(cell.time_us);
  version.geomean_us = geomean(times);
  const Category category = category_of(run, entry);
  version.kv_format = category.kv_format;
  version.precision = kPrecisions.of(category.precision);
  return version;
}

bool are_timed_alike(const SuiteRun& first, const SuiteRun& second) {
  return first.series.mode == second.series.mode && first.method_version == second.method_version;
}

// By series, so that each is read once, however many boards show it.
using Tunings = std::map<decltype(Series().key()), Fit>;

// One suite on one device.
class Contest {
 public:
  Contest(const Store& store, Tunings& tunings, const std::vector<SuiteRun>& all,
          const std::vector<const SuiteRun*>& runs, const BoardFilter& filter)
      : store_(store), tunings_(tunings), all_(all), runs_(runs), filter_(filter) {}

  void add_to(Leaderboard& leaderboard) {
    sift_entries();
    std::map<Category, std::vector<Submitted>> categories;
    for (const SuiteRun* run : runs_) {
      if (!run->entries.empty()) continue;
      for (const Problem& problem : run->problems)
        categories[{kKvFormats.of(problem.geometry.kv_format), problem.geometry.precision, run->series.mode,
                    run->method_version}];
    }
    for (const auto& [run, entry] : accepted_) categories[category_of(*run, *entry)].emplace_back(run, entry);
    for (const auto& [category, entries] : categories) {
      if (!is_wanted(category)) continue;
      Board board = board_of(category, entries);
      if (!board.rows.empty()) leaderboard.boards.push_back(std::move(board));
    }
    for (const auto& [run, entry] : rejected_) {
      leaderboard.rejected.push_back({run->series.device.name, run->suite, entry->name,
                                      kStatuses.of(entry->status), entry->failed_on, entry->remark,
                                      run->started_at, entry->author});
    }
  }

 private:
  using Submitted = std::pair<const SuiteRun*, const EntryRecord*>;

  bool is_wanted(const Category& category) const {
    return filter_admits(filter_.kv_format, category.kv_format) &&
           filter_admits(filter_.precision, kPrecisions.of(category.precision)) &&
           filter_admits(filter_.series.mode, kModes.of(category.mode));
  }

  // A name's latest accepted version stands. A rejection takes only that very content off the board.
  void sift_entries() {
    for (const SuiteRun* run : runs_) {
      for (const EntryRecord& entry : run->entries) {
        const bool ok = entry.status == Status::kOk;
        std::erase_if(rejected_, [&](const Submitted& old) {
          return old.second->name == entry.name ||
                 (old.second->source == entry.source && old.second->hash != entry.hash);
        });
        std::erase_if(accepted_, [&](const Submitted& old) {
          return old.first != run && old.second->name == entry.name &&
                 (ok ? are_timed_alike(*old.first, *run) : old.second->hash == entry.hash);
        });
        (ok ? accepted_ : rejected_).emplace_back(run, &entry);
      }
    }
  }

  // Where the suite names the format, its shapes for that format; otherwise all.
  std::vector<Problem> shapes_for(const Category& category) const {
    std::vector<Problem> named = latest_.problems;
    std::erase_if(named, [&](const Problem& problem) {
      return kKvFormats.of(problem.geometry.kv_format) != category.kv_format;
    });
    return shapes_of(named.empty() ? latest_.problems : named);
  }

  // A plugin has a record for each format, of which the board's own counts.
  std::vector<EarlierVersion> versions_before(const SuiteRun* standing, const std::string& name,
                                              const Category& category) const {
    std::vector<EarlierVersion> versions;
    for (auto run = runs_.begin(); *run != standing; ++run) {
      std::optional<EarlierVersion> nearest;
      for (const EntryRecord& entry : (*run)->entries) {
        if (entry.name == name && (!nearest || nearest->kv_format != category.kv_format))
          nearest = version_of(**run, entry);
      }
      if (nearest) versions.push_back(*nearest);
    }
    return versions;
  }

  Board board_of(const Category& category, const std::vector<Submitted>& entries) const {
    const std::vector<Problem> shapes = shapes_for(category);
    const DeviceDescription& device = latest_.series.device;
    Board board{device.name,
                kBackends.of(device.info.backend),
                latest_.suite,
                category.kv_format,
                kPrecisions.of(category.precision),
                kModes.of(category.mode),
                category.method_version,
                category.method_version != method_version(device, category.mode),
                shape_names(shapes)};
    const auto add_row = [&](const std::string& name, const DraftRow& draft, const RowOrigin& origin,
                             const std::vector<EarlierVersion>& earlier) {
      BoardRow row{
          .name = name, .kind = draft.kind, .remark = draft.remark, .origin = origin, .earlier = earlier};
      for (const Problem& shape : shapes) {
        const auto found = draft.cells.find(key_of(shape));
        if (found == draft.cells.end()) return;
        row.cells.push_back(found->second);
      }
      board.rows.push_back(std::move(row));
    };

    std::vector<const SuiteRun*> tunes;
    for (const SuiteRun& run : all_ | std::views::reverse) tunes.push_back(&run);
    std::ranges::stable_partition(tunes,
                                  [](const SuiteRun* run) { return run->series.label == kDefaultLabel; });
    std::set<std::string> tried;
    for (const SuiteRun* tune : tunes) {
      const Series& series = tune->series;
      if (!board.rows.empty() || !tune->entries.empty() || series.mode != category.mode ||
          tune->method_version != category.method_version ||
          series.device.fingerprint() != device.fingerprint() ||
          !filter_admits(filter_.series.label, series.label) || !tried.insert(series.label).second)
        continue;
      for (const auto& [name, draft] : tuned_drafts(*tune, category))
        add_row(name, draft, origin_of(*tune), {});
    }
    for (const auto& [run, entry] : entries)
      add_row(entry->name, draft_of(*entry), origin_of(*run, *entry),
              versions_before(run, entry->name, category));
    rank_rows(board.rows);
    return board;
  }

  // The table with its best format for each shape, and on a board of one format each built-in kernel with its
  // best parameters.
  std::map<std::string, DraftRow> tuned_drafts(const SuiteRun& tuning, const Category& category) const {
    const Series& series = tuning.series;
    if (!tunings_.contains(series.key()))
      tunings_.emplace(series.key(), Fit{current_trials(store_, series), current_table(store_, series)});
    const auto& [histories, table] = tunings_.at(series.key());
    std::map<std::string, DraftRow> drafts;
    for (const History& history : histories) {
      const Problem& problem = history.problem;
      if (!history.is_shape() || !category.admits(problem.geometry) ||
          history.trials.back().method_version != category.method_version)
        continue;
      const Route* route = table.find(problem.geometry, problem.step()).route;
      const std::string shape = key_of(problem);
      for (const CandidateRecord& record : records_of(history)) {
        if (!record.is_finalist()) continue;
        const auto offer = [&](const std::string& name, const char* kind) {
          drafts.try_emplace(name, DraftRow{kind, "", {}})
              .first->second.offer(shape, result_of(problem, record));
        };
        const std::string& kernel = record.candidate.kernel;
        if (route != nullptr && route->candidate == record.candidate) offer("tuned table", "table");
        if (category.kv_format != kMixedFormat && std::ranges::count(tuning.built_in, kernel) > 0)
          offer(kernel, "built-in");
      }
    }
    return drafts;
  }

  const Store& store_;
  Tunings& tunings_;
  const std::vector<SuiteRun>& all_;
  const std::vector<const SuiteRun*>& runs_;
  const SuiteRun& latest_ = *runs_.back();
  const BoardFilter& filter_;
  std::vector<Submitted> accepted_;
  std::vector<Submitted> rejected_;
};

}  // namespace

void rank_rows(std::vector<BoardRow>& rows) {
  for (BoardRow& row : rows) {
    std::vector<double> times;
    std::vector<double> shares;
    double variance = 0;
    for (const BoardCell& cell : row.cells) {
      times.push_back(cell.time_us);
      shares.push_back(cell.floor_us / cell.time_us);
      variance += cell.noise * cell.noise;
      row.rel_error = std::max(row.rel_error, cell.rel_error);
    }
    row.geomean_us = geomean(times);
    row.floor_share = geomean(shares);
    row.noise = std::sqrt(variance) / static_cast<double>(times.size());
  }
  std::ranges::stable_sort(rows, {}, &BoardRow::geomean_us);
  // Against the first of a group, so that a chain of close rows does not become one tie.
  for (size_t index = 0, first = 0; index < rows.size(); ++index) {
    if (!is_tie(rows[first], rows[index])) first = index;
    rows[index].rank = static_cast<int>(first) + 1;
    rows[index].tied = rows[first].tied = first != index;
  }
}

std::string contest_key(const DeviceDescription& device, const std::string& suite,
                        const std::vector<Problem>& problems) {
  std::set<std::string> shapes;
  for (const Problem& problem : problems) shapes.insert(key_of(problem));
  return fmt::format("{}\n{}\n{}", device.fingerprint(), suite, fmt::join(shapes, "\n"));
}

Leaderboard build_leaderboard(const Store& store, const BoardFilter& filter) {
  const std::vector<SuiteRun> runs = suite_runs(store);
  std::map<std::string, std::vector<const SuiteRun*>> contests;
  for (const SuiteRun& run : runs) {
    if (!TableFilter{.backend = filter.series.backend, .device = filter.series.device}.admits(run.series) ||
        !filter_admits(filter.suite, run.suite))
      continue;
    const std::string key = contest_key(run.series.device, run.suite, run.problems);
    if (filter_admits(filter.only, key)) contests[key].push_back(&run);
  }
  Leaderboard leaderboard;
  Tunings tunings;
  for (const auto& [key, own_runs] : contests)
    Contest(store, tunings, runs, own_runs, filter).add_to(leaderboard);
  return leaderboard;
}

}  // namespace mla
