#include "cli/commands.hpp"
#include "dispatch/table_file.hpp"
#include "reports/exports.hpp"
#include "store/current.hpp"
#include "store/shards.hpp"
#include "tuning/candidates.hpp"
#include "tuning/fit.hpp"

namespace mla::cli {
namespace {

struct ExportArguments : TableArguments {
  std::string format = "json";
  std::string out;
  std::string kv_format;
  std::vector<std::string> kernels;
  bool allow_incomplete = false;

  void declare(Options& options) {
    options.add("--format", format, "The form to write; gbench and baseline hold times, not routes")
        .one_of({"json", "csv", "header", "submission", "gbench", "baseline"})
        .showing_default();
    options.add("--out", out, "The file to write; by default standard output");
    options.add("--kv-format", kv_format, "The cache that a submission reads; by default fp8, bf16 or mxfp4");
    options.flag("--allow-incomplete", allow_incomplete,
                 "Write what there is of a tune that was stopped, ran out of budget or lacks shards");
    add_kernel_filter(options, kernels);
    add_table_options(options, *this);
  }
};

void check_whole(const ExportArguments& arguments, const Series& series,
                 const std::vector<Problem>& unfinished) {
  if (unfinished.empty() || arguments.allow_incomplete) return;
  const Store store(arguments.database, Store::Access::kRead);
  std::string shards;
  for (const ShardedSweep& sweep : sharded_sweeps(store)) {
    if (std::tuple(sweep.label, sweep.fingerprint, kModes.parse(sweep.mode)) != series.key()) continue;
    for (const std::string& gap : shard_gaps(store, sweep).texts(sweep.count)) shards += gap + "; ";
  }
  reject("{}: label {} lacks {} problems ({}{}); finish the tune, or give --allow-incomplete",
         arguments.database, series.label, unfinished.size(), shards, problem_list(unfinished));
}

// Drops the other kernels' trials.
const std::vector<History>& only_kernels(std::vector<History>& histories,
                                         const std::vector<std::string>& patterns) {
  for (History& history : histories) {
    std::erase_if(history.trials, [&](const KeyedTrial& keyed) {
      return std::ranges::none_of(patterns, [&](const std::string& pattern) {
        return kernel_matches(pattern, keyed.trial.candidate.kernel);
      });
    });
  }
  std::erase_if(histories, [](const History& history) { return history.trials.empty(); });
  if (histories.empty()) reject("--kernel: no kernel that was tried matches {}", fmt::join(patterns, " or "));
  return histories;
}

// These two formats hold times, which only a database has.
void export_times(const ExportArguments& arguments) {
  if (!arguments.file.empty())
    reject("{}: a routing table has no times; give --db for --format {}", arguments.file, arguments.format);
  const Recording recording = read_recording(arguments.database, run_filter(arguments));
  check_whole(arguments, recording.series, recording.unfinished);
  const auto timed = std::ranges::count_if(recording.measurements,
                                           [](const Measurement& side) { return !side.rounds.empty(); });
  if (timed == 0) reject("{}: label {} has no time to export", arguments.database, recording.series.label);
  write_output(
      arguments.out,
      arguments.format == "gbench" ? json_text(gbench_json(recording), 2) + '\n' : baseline_text(recording),
      fmt::format("the times of {} problems of label {} on {}", timed, recording.series.label,
                  recording.series.device.name));
}

void export_routes(const ExportArguments& arguments) {
  auto [table, unfinished] = load_table(arguments);
  const Series series{table.origin().label, table.origin().device, table.origin().mode};
  check_whole(arguments, series, unfinished);
  const bool is_submission = arguments.format == "submission";
  std::vector<History> histories;
  Sources sources;
  if (arguments.file.empty() && (is_submission || !arguments.kernels.empty())) {
    const Store store(arguments.database, Store::Access::kRead);
    histories = current_trials(store, series);
    sources = stored_sources(store);
  } else if (!arguments.kernels.empty()) {
    reject("--kernel fits the routes again, which needs the times; give --db");
  } else if (is_submission && std::ranges::any_of(table.origin().kernel_hashes, [](const auto& named) {
               return is_python_build(named.second);
             })) {
    reject("{}: it routes to Python kernels, whose code and times only a database has; give --db",
           arguments.file);
  }
  if (!arguments.kernels.empty()) table = fit_routes(series, only_kernels(histories, arguments.kernels));
  const std::string text =
      arguments.format == "csv"      ? table_csv(table)
      : arguments.format == "header" ? table_header(table)
      : is_submission ? table_submission(table, histories, sources, canonical_value(arguments.kv_format))
                      : table_text(table);
  write_output(
      arguments.out, text,
      fmt::format("{} routes of label {} on {}", table.routes().size(), series.label, series.device.name));
}

ExitCode run_export(const ExportArguments& arguments, const Invocation& /*invocation*/) {
  check_output(arguments.out, {arguments.database, arguments.file});
  if (!arguments.kv_format.empty() && arguments.format != "submission")
    reject("--kv-format is only for --format submission");
  const bool holds_times = arguments.format == "gbench" || arguments.format == "baseline";
  if (holds_times && !arguments.kernels.empty()) reject("--kernel is only for routes, not for times");
  holds_times ? export_times(arguments) : export_routes(arguments);
  return kDone;
}

}  // namespace

Command export_command() {
  return {"export", "Write the routing table for an engine to use, or the times for a comparison",
          "export --format json --out routes.json", run_export};
}

}  // namespace mla::cli
