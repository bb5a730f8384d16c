#include "tuning/tune.hpp"

#include <charconv>
#include <deque>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/model_hub.hpp"
#include "cli/next_step.hpp"
#include "cli/progress_line.hpp"
#include "harness/worker/interrupt.hpp"
#include "reports/advice_summary.hpp"
#include "reports/step_times.hpp"
#include "reports/tune_summary.hpp"
#include "spec/spelling.hpp"
#include "store/entries.hpp"
#include "store/renewals.hpp"
#include "store/sources.hpp"
#include "tuning/shard.hpp"
#include "workloads/shapes/served_models.hpp"

namespace mla::cli {
namespace {

struct TuneArguments : DeviceArguments {
  SuiteArguments suite;
  TuneOptions tuning;
  std::string database = kDefaultDatabase;
  std::string label = kDefaultLabel;
  std::string mode = "graph";
  std::string devices = "0";
  std::string engine;
  std::string shard;
  std::string table;
  std::string budget;
  std::string timeout;
  bool fresh = false;
  bool require_device = false;

  void declare(Options& options) {
    add_suite_options(options, suite);
    options.add("--db", database, "The database, created as needed").showing_default();
    options.add("--label", label, "Trials are reused and routes fitted within a label").showing_default();
    add_mode(options, mode);
    add_backend(options, backend);
    options.add("--devices", devices, "The GPUs that share the problems, such as 0,1 or 0-7")
        .showing_default();
    options.add("--shard", shard, "Tune only part I/N of the suite, with I from 0; see merge");
    add_plugins(options, *this);
    options
        .add("--engine", engine,
             "Tune for this engine's pages and graphs; with --peers, say which backend is fastest")
        .one_of({"vllm", "sglang"});
    add_kernel_filter(options, tuning.kernel_patterns);
    options.add("--budget", budget, "Share this much time among the problems, such as 90s or 5m");
    options.add("--timeout", timeout, "The deadline of one trial; by default it grows with the problem");
    options.flag("--fresh", fresh, "Measure again, and then replace what is stored for these problems");
    options.flag("--exhaustive", tuning.exhaustive, "Try every kernel's whole space of parameters");
    options.flag("--refine", tuning.refine, "Measure more where the winner may change");
    options
        .add("--holdout", tuning.holdout,
             "Measure the table's regret on this many unseen shapes, and as many loads")
        .within(0, 10000);
    options.add("--seed", tuning.holdout_seed, "Chooses the held-out shapes").showing_default();
    options.add("--table", table, "Time only this table's routes");
    options.flag("--require-device", require_device, "Exit 3 unless the shape file's device is at hand");
  }
};

// Negative unless the text is a whole number, with or without spaces around it.
int natural(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? value : -1;
}

// "0", "0,2" or "0-3".
std::vector<int> device_indices(const std::string& text) {
  constexpr int kLastIndex = 1023;
  std::vector<int> indices;
  std::istringstream list(text + ',');
  for (std::string item; std::getline(list, item, ',');) {
    const size_t dash = item.find('-');
    const int first = natural(item.substr(0, dash));
    const int last = dash == std::string::npos ? first : natural(item.substr(dash + 1));
    if (first < 0 || last < first || last > kLastIndex)
      reject("--devices is '{}'; give indices from 0 to {}, like 0, 0,2 or 0-3", text, kLastIndex);
    for (int index = first; index <= last; ++index) {
      if (std::ranges::find(indices, index) != indices.end())
        reject("--devices names {} twice, and two workers would disturb each other's times; name it once",
               index);
      indices.push_back(index);
    }
  }
  return indices;
}

// A pool for each index. Rejects devices of different kinds, whose times would not make one table.
std::deque<WorkerPool> open_pools(PoolOptions options, const std::vector<int>& indices) {
  std::deque<WorkerPool> pools;
  for (const int index : indices) {
    options.device_index = index;
    const DeviceDescription& device = pools.emplace_back(options).device();
    if (device.fingerprint() != pools.front().device().fingerprint()) {
      reject(
          "--devices: {} is {}, but {} is {}; tune each kind in a run of its own, which may share the --db",
          indices.front(), pools.front().device().fingerprint(), index, device.fingerprint());
    }
  }
  return pools;
}

// Cuts the suite down to shard "I/N". Nothing if the text is empty.
std::optional<Shard> apply_shard(const std::string& text, Suite& suite) {
  if (text.empty()) return std::nullopt;
  const size_t slash = text.find('/');
  const int index = natural(text.substr(0, slash));
  const int count = slash == std::string::npos ? -1 : natural(text.substr(slash + 1));
  if (index < 0 || count <= index || count > kMostShards) {
    reject("--shard is '{}'; give I/N with I from 0 to N - 1 and N at most {}, like 0/3", text, kMostShards);
  }
  const size_t problems = suite.tasks.size();
  Shard shard = keep_shard(suite, index, count);
  note(fmt::format("shard {}/{} has {} of the suite's {} problems", index, count, suite.tasks.size(),
                   problems));
  return shard;
}

std::string device_text(const DeviceDescription& device) {
  return device.info.backend == MLA_BACKEND_CPU
             ? fmt::format("the CPU ({}, {} threads)", device.name, device.info.units)
             : device.name;
}

// "RTX 3090" is in "NVIDIA GeForce RTX3090", whatever the case and the spaces.
bool is_meant_for(const Suite& suite, const DeviceDescription& device) {
  const auto squeezed = [](const std::string& text) {
    std::string letters = lower_case(text);
    std::erase_if(letters, [](unsigned char letter) { return std::isalnum(letter) == 0; });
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

void announce_peers(const std::vector<KernelInfo>& kernels) {
  std::vector<std::string> names;
  for (const KernelInfo& kernel : kernels) {
    if (kernel.in_python && !kernel.is_stand_in && kernel.unavailable.empty()) names.push_back(kernel.name);
  }
  note(fmt::format("Python kernels: {}; `mla-tune kernels --peers` says why others cannot run",
                   fmt::join(names, ", ")));
}

UserChoices choices_of(const SuiteArguments& suite) {
  return {.page_size = suite.has("page_size"),
          .batches = suite.has("batch"),
          .kv_format = suite.has("kv_format"),
          .lengths = suite.model.empty() || suite.has("kv_len")};
}

std::optional<AdviceRequest> advice_request(const TuneArguments& arguments, const Suite& given,
                                            const DeviceDescription& device) {
  if (arguments.engine.empty() || !arguments.peers) return std::nullopt;
  if (!arguments.shard.empty() || !arguments.table.empty() || arguments.mode != "graph") {
    note("the engine's backends are not compared with --shard, --table or --mode cold");
    return std::nullopt;
  }
  const Engine engine = kEngines.parse(arguments.engine);
  AdviceRequest request{engine, served_models(given, engine, choices_of(arguments.suite), device)};
  if (request.models.empty())
    note("the engine's backends are not compared, since --kv-format has neither the model's type nor fp8");
  return request;
}

ServingContext serving_context(const TuneArguments& arguments, const DeviceDescription& device) {
  ServingContext context{.is_format_fixed = arguments.suite.has("kv_format"),
                         .export_options = {"--device", device.name}};
  const auto add = [&](const char* option, const std::string& value, const char* usual) {
    if (value != usual) context.export_options.insert(context.export_options.end(), {option, value});
  };
  add("--db", arguments.database, kDefaultDatabase);
  add("--label", arguments.label, kDefaultLabel);
  // An engine takes the folder of a config.json, and no file of another name.
  const std::filesystem::path model = arguments.suite.model;
  std::error_code ignored;
  if (std::filesystem::is_directory(model, ignored) || is_hub_name(model)) context.model = model;
  if (model.filename() == "config.json" && model.has_parent_path()) context.model = model.parent_path();
  return context;
}

void print_summary(const TuneResult& result, const Suite& suite, const ServingContext& context,
                   bool as_json) {
  if (!as_json) return print(tune_summary_text(result) + step_times_text(result, suite.stacks) + '\n');
  Json summary = tune_summary_json(result);
  summary["steps"] = step_times_json(result, suite.stacks);
  summary["advice"] = advice_json(result, context);
  print_json(summary);
}

ExitCode run_tune(const TuneArguments& arguments, const Invocation& invocation) {
  // Everything that can be refused comes before the database is touched.
  const Suite given = load_suite(arguments.suite);
  Suite suite = arguments.engine.empty()
                    ? given
                    : as_engine_runs(given, kEngines.parse(arguments.engine), choices_of(arguments.suite));
  if (!arguments.shard.empty() && (arguments.tuning.refine || arguments.tuning.holdout > 0))
    reject("--refine and --holdout need the whole table; use them without --shard on the merged database");
  const std::vector<Problem> whole_suite = problems_of(suite.tasks);
  const std::optional<Shard> shard = apply_shard(arguments.shard, suite);
  check_destination(arguments.database, arguments.label);
  SweepOptions sweep_options{.bench = bench_options(arguments.mode)};
  PoolOptions workers = pool_options(arguments);
  sweep_options.bench.wrong_cases = wrong_cases_beside(arguments.database, workers);
  if (!arguments.budget.empty()) sweep_options.budget_s = seconds_from_text("--budget", arguments.budget);
  if (!arguments.timeout.empty())
    sweep_options.bench.timeout_s = seconds_from_text("--timeout", arguments.timeout);
  TuneOptions options = arguments.tuning;
  options.is_shard = shard.has_value();
  options.only_routes_of = given_table(arguments.table);

  catch_interrupts();
  constexpr double kLeastImportTimeoutS = 20;
  if (const auto timeout_s = sweep_options.bench.timeout_s)
    workers.python.open_timeout_s = std::max(*timeout_s, kLeastImportTimeoutS);
  std::deque<WorkerPool> pools = open_pools(workers, device_indices(arguments.devices));
  const WorkerPool& pool = pools.front();
  check_kernel_choices(suite, pool.kernels());
  for (const std::string& pattern : arguments.tuning.kernel_patterns)
    check_kernel_pattern(pattern, "--kernel", pool.kernels());
  announce(suite, pool.device(), arguments.require_device);
  if (arguments.peers) announce_peers(pool.kernels());
  options.advice = advice_request(arguments, given, pool.device());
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
  add_sources(store, pool.sources());
  if (shard) record_shard(store, first, *shard, false);
  std::optional<ProgressLine> progress(std::in_place);
  sweep_options.progress = [&](const auto&... state) { progress->show(state...); };
  Sweep sweep(store, cards, sweep_options);
  const TuneResult result = tune(sweep, suite, options);
  progress.reset();
  if (shard && result.finished()) record_shard(store, first, *shard, true);

  const ServingContext context = serving_context(arguments, pool.device());
  print_summary(result, suite, context, invocation.json);
  if (std::ssize(result.held_out) < arguments.tuning.holdout) {
    note(fmt::format("the suite's ranges of batch and kv_len gave only {} shapes to hold out",
                     result.held_out.size()));
  }
  if (sweep_options.renewal && !result.finished())
    note("the earlier routes stay until the whole suite is measured; run again without --fresh to go on");
  note(fmt::format("{} new trials and {} routes in {}", sweep.new_trials(), result.table.routes().size(),
                   arguments.database));
  // After the notes, so that the last thing on the screen is what to type.
  if (!invocation.json)
    print(advice_text(result, context) +
          next_step_text(result, options, store, arguments.database, invocation));
  return result.passed() ? kDone : kVerdictFailed;
}

}  // namespace

Command tune_command() {
  return {"tune", "Sweep, validate, time, store, fit routes and print the winners",
          "tune --shapes shapes/h100.yaml --budget 5m", run_tune};
}

}  // namespace mla::cli
