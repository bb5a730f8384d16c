#include "tuning/tune.hpp"

#include <random>

#include "cli/cluster_options.hpp"
#include "cli/commands.hpp"
#include "cli/progress_line.hpp"
#include "cli/suite_options.hpp"
#include "cli/support.hpp"
#include "dispatch/table_file.hpp"
#include "harness/worker/interrupt.hpp"
#include "reports/tune_summary.hpp"
#include "store/entries.hpp"
#include "store/renewals.hpp"

namespace mla::cli {
namespace {

struct TuneArguments : DeviceArguments {
  SuiteArguments suite;
  std::string database = kDefaultDatabase;
  std::string label = kDefaultLabel;
  std::string mode = "graph";
  std::vector<std::string> kernels;
  std::string devices = "0";
  std::string shard;
  std::string table;
  std::string budget;
  std::string timeout;
  int holdout = 0;
  uint64_t seed = 1;
  bool fresh = false;
  bool exhaustive = false;
  bool refine = false;
  bool require_device = false;
};

void declare_tune(Options& options, TuneArguments& arguments) {
  add_suite_options(options, arguments.suite);
  options.add("--db", arguments.database, "The database, created as needed").showing_default();
  options.add("--label", arguments.label, "Trials are reused and routes fitted within a label")
      .showing_default();
  add_mode(options, arguments.mode,
           "graph: as an engine runs (default). cold: single launches after a flush");
  add_backend(options, arguments.backend);
  options.add("--devices", arguments.devices, "The GPUs that share the problems, such as 0,1 or 0-7")
      .showing_default();
  options.add("--shard", arguments.shard, "Tune only part I/N of the suite, with I from 0; see merge");
  add_plugins(options, arguments.plugins);
  add_kernel_filter(options, arguments.kernels);
  options.add("--budget", arguments.budget, "Share this much time among the problems, such as 90s or 5m");
  options.add("--timeout", arguments.timeout,
              "The deadline of one trial; by default it grows with the problem");
  options.flag("--fresh", arguments.fresh,
               "Measure again, and then replace what is stored for these problems");
  options.flag("--exhaustive", arguments.exhaustive, "Try every kernel's whole space of parameters");
  options.flag("--refine", arguments.refine, "Measure more where the winner may change");
  options.add("--holdout", arguments.holdout, "Measure the table's regret on this many shapes off the grid")
      .within(0, 10000);
  options.add("--seed", arguments.seed, "Chooses the held-out shapes").showing_default();
  options.add("--table", arguments.table, "Time only this table's routes");
  options.flag("--require-device", arguments.require_device,
               "Exit 3 unless the shape file's device is at hand");
}

std::string device_text(const DeviceDescription& device) {
  return device.info.backend == MLA_BACKEND_CPU
             ? fmt::format("the CPU ({}, {} threads)", device.name, device.info.units)
             : device.name;
}

// "RTX 3090" is in "NVIDIA GeForce RTX3090", whatever the case and the spaces.
bool is_meant_for(const Suite& suite, const DeviceDescription& device) {
  const auto squeezed = [](const std::string& text) {
    std::string letters;
    for (const unsigned char letter : text) {
      if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
    }
    return letters;
  };
  return squeezed(device.name + kBackends.of(device.info.backend)).find(squeezed(suite.device)) !=
         std::string::npos;
}

void announce(const Suite& suite, const DeviceDescription& device, bool require_device) {
  if (is_meant_for(suite, device))
    return note(fmt::format("{}: {} problems on {}", suite.name, suite.tasks.size(), device_text(device)));
  if (require_device)
    fail(MLA_ERROR_DEVICE, "the suite is meant for {}, and the device at hand is {}", suite.device,
         device_text(device));
  note(fmt::format("the suite is meant for {}, which is not here; running its {} problems on {}",
                   suite.device, suite.tasks.size(), device_text(device)));
}

ExitCode run_tune(const TuneArguments& arguments, const Invocation& invocation) {
  // Everything that can be refused comes before the database is touched.
  Suite suite = load_suite(arguments.suite);
  if (!arguments.shard.empty() && (arguments.refine || arguments.holdout > 0))
    reject("--refine and --holdout need the whole table; use them without --shard on the merged database");
  const std::vector<Problem> whole_suite = problems_of(suite.tasks);
  const std::optional<Shard> shard = apply_shard(arguments.shard, suite);
  check_destination(arguments.database, arguments.label);
  std::random_device entropy;
  SweepOptions sweep_options{
      .bench = {.mode = kModes.parse(arguments.mode), .seed = mix(entropy(), entropy())}};
  if (!arguments.budget.empty()) sweep_options.budget_s = seconds_from_text("--budget", arguments.budget);
  if (!arguments.timeout.empty())
    sweep_options.bench.timeout_s = seconds_from_text("--timeout", arguments.timeout);
  TuneOptions options{arguments.kernels, arguments.exhaustive, arguments.refine, arguments.holdout,
                      arguments.seed};
  options.is_shard = shard.has_value();
  if (!arguments.table.empty())
    options.only_routes_of = std::make_shared<RoutingTable>(read_table(arguments.table));

  catch_interrupts();
  std::deque<WorkerPool> pools = open_pools(pool_options(arguments), device_indices(arguments.devices));
  const WorkerPool& pool = pools.front();
  check_kernel_choices(suite, pool.kernels());
  for (const std::string& pattern : arguments.kernels)
    check_kernel_pattern(pattern, "--kernel", pool.kernels());
  announce(suite, pool.device(), arguments.require_device);
  if (options.only_routes_of)
    check_table_covers(arguments.table, *options.only_routes_of, pool, problems_of(suite.tasks));

  Store store(arguments.database, Store::Access::kWrite);
  std::vector<Card> cards;
  cards.reserve(pools.size());
  for (WorkerPool& each : pools) {
    cards.push_back({&each, store.begin_run({arguments.label, each.device(), sweep_options.bench.mode},
                                            invocation.command_line, sweep_options.bench.seed)});
  }
  const Run& first = cards.front().run;
  sweep_options.renewal = arguments.fresh ? first.id : renewal_to_continue(store, first.series, suite.name);
  if (sweep_options.renewal) {
    if (!arguments.fresh) note("continuing an unfinished --fresh tune of this suite");
    for (const Card& card : cards) join_renewal(store, card.run, *sweep_options.renewal);
  }
  add_suite(store, first, suite.name, whole_suite);
  if (shard) record_shard(store, first, *shard, false);
  std::optional<ProgressLine> progress(std::in_place);
  sweep_options.progress = [&](const auto&... state) { progress->show(state...); };
  Sweep sweep(store, cards, sweep_options);
  const TuneResult result = tune(sweep, suite, options);
  progress.reset();
  if (shard && result.finished()) record_shard(store, first, *shard, true);

  if (invocation.json) {
    print_json(tune_summary_json(result));
  } else {
    print(tune_summary_text(result));
  }
  if (std::ssize(result.held_out) < arguments.holdout) {
    note(fmt::format("the suite's ranges of batch and kv_len gave only {} shapes to hold out",
                     result.held_out.size()));
  }
  if (sweep_options.renewal && !result.finished())
    note("the earlier routes stay until the whole suite is measured; run again without --fresh to go on");
  note(fmt::format("{} new trials and {} routes in {}", sweep.new_trials(), result.table.routes().size(),
                   arguments.database));
  return result.passed() ? kDone : kVerdictFailed;
}

}  // namespace

Command tune_command() {
  return {"tune", "Sweep, validate, time, store, fit routes and print the winners",
          "tune --shapes shapes/h100.yaml --budget 5m", declare_tune, run_tune};
}

}  // namespace mla::cli
