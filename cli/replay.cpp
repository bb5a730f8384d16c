#include "serving/replay/replay.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/split.hpp"
#include "cli/commands.hpp"
#include "cli/local_table.hpp"
#include "cli/progress_line.hpp"
#include "harness/worker/interrupt.hpp"
#include "serving/memory/estimate.hpp"
#include "serving/replay/summary.hpp"

namespace mla::cli {
namespace {

using namespace serving;

// Which requests are taken from the trace.
struct TraceArguments {
  std::string file;
  std::vector<std::string> columns;
  std::string time_unit;
  std::string date_order;
  std::string requests;
  double rate = 1;
  int given_block_tokens = 0;
  bool mixed_priorities = false;

  void declare(Options& options) {
    options.add("--trace", file, "A request log, as CSV or JSON Lines").required();
    options.add("--requests", requests, "Take only the earliest so many");
    options.add_number("--rate", rate, 1e-6, 1e9, "Requests arrive this many times as fast");
    options.add("--columns", columns,
                "Names of the time, prompt, output, blocks and priority columns, as in time=ts,prompt=in");
    options.add("--time-unit", time_unit, "Of times that are numbers")
        .one_of({kTimeUnits.names.begin(), kTimeUnits.names.end()});
    options.add("--date-order", date_order, "Of dates like 01/02/2024")
        .one_of({kDateOrders.names.begin(), kDateOrders.names.end()});
    options
        .add("--block-tokens", given_block_tokens,
             "The tokens that one block id stands for; by default told from the trace")
        .within(1, 1 << 20);
    options.flag("--mixed-priorities", mixed_priorities, "Give each request a seeded priority from 0 to 3");
  }
};

struct ReplayArguments : DeviceArguments {
  SuiteArguments suite;
  TraceArguments trace;
  std::string database = kDefaultDatabase;
  std::string label;
  std::string table;
  std::string out;
  std::string rules = "hybrid,fixed32,vllm";
  std::string scheduler = "kv-aware";
  std::string without;
  std::string cache_tokens;
  int layers = 0;
  int max_batch = EngineOptions().max_batch;
  int check_every = static_cast<int>(ReplayOptions().check_every);
  double step_ms = 1e3 * EngineOptions().step_cost_s;
  double ageing_s = SchedulerOptions().ageing_s;
  double prefill_us = 0;
  double target_s = LatencyTarget().fixed_s;
  double token_target_ms = 1e3 * LatencyTarget().per_token_s;
  double bandwidth_gbps = 0;

  void declare(Options& options) {
    add_layer_options(options, suite);
    trace.declare(options);
    add_one_device(options, *this);
    options.add("--db", database, "Take the latest routes for this device from here").showing_default();
    options.add("--label", label, "Take this label's routes");
    options.add("--table", table, "A JSON table to use instead of the database");
    options.add("--out", out, "Also write the results to this file, as JSON");
    options.add("--rules", rules, "The rules to set beside the table, or none").showing_default();
    options.add("--scheduler", scheduler, "Who joins the batch next")
        .one_of({"kv-aware", "fifo"})
        .showing_default();
    options.add("--without", without,
                "Parts of kv-aware to switch off: priorities,ageing,grouping,prefetch,window");
    options.add_number("--ageing-s", ageing_s, 0, 1e6, "The wait that is worth one level of priority");
    options.add("--layers", layers, "By default the model's").within(1, 1024);
    options.add_number("--max-batch", max_batch, 1, 65536, "The most sequences in a step");
    options.add("--cache-tokens", cache_tokens, "By default what half of the device's memory holds");
    options.add_number("--step-ms", step_ms, 0, 1e6, "What the rest of the model adds to each step");
    options.add_number("--prefill-us", prefill_us, 0, 1e6,
                       "What each prompt token adds that is not in the cache");
    options.add_number("--target-s", target_s, 0, 1e9, "A request's latency target, before its tokens");
    options.add_number("--token-target-ms", token_target_ms, 0, 1e9,
                       "What each output token adds to the target");
    options.add_number("--check-every", check_every, 1, 1e9, "Steps between checks against the reference");
    options
        .add("--bandwidth-gbps", bandwidth_gbps,
             "Run no kernels, and let attention read the cache at this rate")
        .within(1e-3, 1e9);
  }
};

template <typename Enum, size_t Count>
std::vector<Enum> listed(const Names<Enum, Count>& names, const std::string& list) {
  std::vector<Enum> values;
  if (list == "none") return values;
  for (const std::string& name : split_at(list, ',')) values.push_back(names.parse(name));
  return values;
}

TraceFormat trace_format(const TraceArguments& arguments) {
  TraceFormat format;
  for (const std::string& list : arguments.columns) {
    for (const std::string& pair : split_at(list, ',')) {
      const size_t equals = pair.find('=');
      if (equals == std::string::npos)
        reject("--columns has '{}'; write pairs like time=ts,prompt=tokens_in,output=tokens_out", pair);
      format.columns.at(kColumns.parse(plain_name(pair.substr(0, equals)))) = pair.substr(equals + 1);
    }
  }
  if (!arguments.time_unit.empty()) format.time_unit = kTimeUnits.parse(arguments.time_unit);
  if (!arguments.date_order.empty()) format.date_order = kDateOrders.parse(arguments.date_order);
  if (arguments.given_block_tokens > 0) format.block_tokens = arguments.given_block_tokens;
  return format;
}

// Its `block_tokens` is always set.
Trace load_trace(const TraceArguments& arguments) {
  const TraceFormat format = trace_format(arguments);
  std::ifstream file = open_trace(arguments.file);
  Trace trace =
      read_trace(file, arguments.file, format, count_option_or("--requests", arguments.requests, INT32_MAX));
  if (!trace.block_tokens && !trace.blocks.empty())
    reject("{}: no size of block fits the prompts' lengths and their counts of ids; give --block-tokens",
           arguments.file);
  trace.block_tokens = trace.block_tokens.value_or(1);
  Random random(1);
  for (Request& request : trace.requests) {
    request.arrival_s /= arguments.rate;
    if (arguments.mixed_priorities) request.priority = random.below(kPriorities);
  }
  // Beyond this, a double could no longer add a step's microseconds to the clock.
  constexpr double kLongestS = 1e9;
  if (trace.requests.back().arrival_s > kLongestS)
    reject("{}: its requests span over 30 years; check its times, --time-unit and --rate", arguments.file);
  return trace;
}

Stack stack_to_replay(const ReplayArguments& arguments) {
  if (!arguments.suite.is_given())
    reject("--shapes is required; give --shapes FILE, or --model config.json, or --heads");
  const Suite suite = load_layers(arguments.suite, "1", "1");  // The trace has the sizes.
  const Stack& stack = suite.stacks.front();
  for (const LayerKind& kind : stack.kinds) {
    if (kind.geometry.cp_size > 1)
      reject("replay runs whole sequences, so it cannot serve {}", geometry_text(kind.geometry));
  }
  if (suite.stacks.size() > 1) {
    note(fmt::format(
        "replaying the first of the suite's {} workloads; choose with --kv-format and --page-size",
        suite.stacks.size()));
  }
  if (arguments.layers > 0) return stack.with_layers(arguments.layers);
  if (!stack.counted) note("the suite does not say how many layers there are, so one counts; give --layers");
  return stack;
}

// Returns where the table is from. The database is closed again before this process opens the device.
std::string find_table(const ReplayArguments& arguments, const DeviceDescription& device,
                       ReplayOptions& options) {
  options.table = given_table(arguments.table);
  if (options.table) return arguments.table;
  options.table = local_table(arguments.database, arguments.label, device);
  if (options.table) return fmt::format("{}, label {}", arguments.database, options.table->origin().label);
  if (shipped_table_for(device)) return "built in";
  note(fmt::format(
      "{} has no routes for this device, so libmla's fallback stands in for the table; tune first",
      arguments.database));
  return "none, so the fallback";
}

EngineOptions engine_options(const ReplayArguments& arguments, const Stack& stack, int64_t memory_bytes) {
  const int32_t page_size = stack.kinds.front().geometry.page_size;
  const auto fitting =
      static_cast<int32_t>(std::min<int64_t>(memory_bytes / 2 / bytes_per_token(stack), INT32_MAX));
  EngineOptions engine{
      .scheduler = arguments.scheduler == "fifo" ? SchedulerOptions::fifo() : SchedulerOptions::kv_aware(),
      .cache_pages = count_option_or("--cache-tokens", arguments.cache_tokens, fitting) / page_size,
      .max_batch = arguments.max_batch,
      .step_cost_s = arguments.step_ms / 1e3,
      .prefill_cost_s = arguments.prefill_us / 1e6};
  engine.scheduler.ageing_s = arguments.ageing_s;
  for (const Part part : listed(kParts, arguments.without)) engine.scheduler.switch_off(part);
  return engine;
}

// Each tenth of a policy's requests is a line in a log.
auto progress_on(ProgressLine& line, size_t requests, size_t policies) {
  return [&line, requests, policies, start = Clock::now(), current = std::string(), finished = size_t{0},
          shown = SIZE_MAX](const std::string& policy, size_t done) mutable {
    throw_if_interrupted();
    if (!current.empty() && policy != current) ++finished;
    current = policy;
    const size_t tenths = 10 * finished + 10 * done / requests;
    if (std::exchange(shown, tenths) == tenths || done == requests) return;
    const double share = static_cast<double>(tenths) / static_cast<double>(10 * policies);
    line.show(policy, done, requests, tenths == 0 ? -1 : seconds_since(start) * (1 - share) / share);
  };
}

ExitCode run_replay(const ReplayArguments& arguments, const Invocation& invocation) {
  constexpr int64_t kModelledMemoryBytes = int64_t{80} << 30;
  check_output(arguments.out, {arguments.database, arguments.table, arguments.trace.file,
                               arguments.suite.shapes, arguments.suite.model});
  const Stack stack = stack_to_replay(arguments);
  Trace trace = load_trace(arguments.trace);
  const int32_t block_tokens = *trace.block_tokens;
  const Traffic traffic{std::move(trace), stack.kinds.front().geometry.page_size, block_tokens};
  const bool modelled = arguments.bandwidth_gbps > 0;
  const DeviceDescription device =
      modelled ? DeviceDescription{.name = fmt::format("none: the cache is read at {:g} GB/s",
                                                       arguments.bandwidth_gbps),
                                   .memory_bytes = kModelledMemoryBytes}
               : device_at_hand(arguments);
  ReplayOptions options{.engine = engine_options(arguments, stack, device.memory_bytes),
                        .rules = listed(kRules, arguments.rules),
                        .check_every = arguments.check_every};
  const ReplaySetting setting{stack,          traffic,
                              options.engine, {arguments.target_s, arguments.token_target_ms / 1e3},
                              device.name,    modelled ? "none" : find_table(arguments, device, options)};

  catch_interrupts();
  std::optional<ProgressLine> line(std::in_place);
  options.progress =
      progress_on(*line, traffic.trace.requests.size(), modelled ? 1 : 1 + options.rules.size());
  const Replay result =
      modelled ? replay_at_bandwidth(1e9 * arguments.bandwidth_gbps, stack, traffic, options)
               : replay(*open_device(static_cast<mla_backend>(device.info.backend), device.info.index), stack,
                        traffic, options);
  line.reset();

  const Json summary = replay_json(setting, result);
  invocation.json || arguments.out == "-" ? print_json(summary) : print(replay_text(summary));
  if (!arguments.out.empty() && arguments.out != "-")
    replace_file(arguments.out, json_text(summary, 2) + '\n');
  const bool wrong =
      std::ranges::any_of(result.runs, [](const PolicyRun& one) { return !one.fault.empty(); });
  return wrong || !result.runs.front().unsupported.empty() ? kVerdictFailed : kDone;
}

}  // namespace

Command replay_command() {
  return {"replay", "Serve a request trace with real kernels, by the table and by the rules",
          "replay --model config.json --tp 8 --kv-format fp8 --trace requests.csv --requests 200",
          run_replay};
}

}  // namespace mla::cli
