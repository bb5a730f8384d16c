#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/commands.hpp"
#include "serving/memory/named_devices.hpp"
#include "serving/memory/summary.hpp"
#include "workloads/traces/format.hpp"

namespace mla::cli {
namespace {

using namespace serving;

struct MemoryArguments : DeviceArguments {
  SuiteArguments suite;
  std::string device_name;
  std::string parameters;
  std::string batch;
  std::string context;
  double memory_gib = 0;
  double weight_bits = 0;
  double usable_percent = 100 * MemoryBudget().usable_share;
  int layers = 0;

  void declare(Options& options) {
    add_layer_options(options, suite);
    add_field_option(options, suite, "q_len");
    add_one_device(options, *this);
    options.add("--device", device_name, "A GPU that need not be here, such as H100 or MI355X");
    options.add("--memory-gib", memory_gib, "The device's memory, if it is another size").within(1e-3, 1e6);
    options.add_number("--usable-percent", usable_percent, 1, 100, "How much of it may be used");
    options.add("--parameters", parameters,
                "The whole model's count of weights, such as 671B, or 0 for none");
    options.add("--weight-bits", weight_bits, "The width of one weight").within(1, 64);
    options.add("--layers", layers, "By default the model's").within(1, 1024);
    options.add("--batch", batch, "Instead of the suite's batches");
    options.add("--context,--kv-len", context, "Instead of the suite's lengths");
  }
};

// Counts of weights are decimal, unlike lengths.
std::optional<double> weight_bytes(const MemoryArguments& arguments) {
  static const std::map<std::string, double> units{{"", 1}, {"m", 1e6}, {"b", 1e9}, {"g", 1e9}, {"t", 1e12}};
  if (arguments.parameters == "0") return 0;
  if (arguments.parameters.empty() != (arguments.weight_bits == 0))
    reject("--parameters and --weight-bits go together, as in --parameters 671B --weight-bits 8");
  if (arguments.parameters.empty()) return std::nullopt;
  const std::string text = canonical_value(arguments.parameters);
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const auto unit = units.find(end);
  if (error != std::errc() || unit == units.end() || std::isnan(count) || count <= 0 || count > 1e18)
    reject("--parameters is '{}'; give a count like 671B, 8.03B or 7e9", arguments.parameters);
  return count * unit->second * arguments.weight_bits / 8;
}

// The named device; else the one at hand, unless the suite is meant for another that is known.
MemoryBudget budget_for(const MemoryArguments& arguments, const Suite& suite) {
  if (!arguments.device_name.empty()) {
    if (const auto named = named_device(arguments.device_name)) return {*named};
    reject("unknown device '{}'; use one of {}, or give --memory-gib", arguments.device_name,
           fmt::join(device_names(), ", "));
  }
  const DeviceDescription here = device_at_hand(arguments);
  const std::optional<DeviceDescription> meant = named_device(suite.device);
  const bool is_here = plain_name(here.name).find(plain_name(suite.device)) != std::string::npos;
  if (!meant || is_here || arguments.backend != "auto") return {here, true};
  note(fmt::format("the suite is meant for {}, which is not here; using its listed memory", meant->name));
  return {*meant};
}

ExitCode run_memory(const MemoryArguments& arguments, const Invocation& invocation) {
  Suite suite = load_layers(arguments.suite, arguments.batch, arguments.context);
  for (Stack& stack : suite.stacks) {
    if (arguments.layers > 0) stack = stack.with_layers(arguments.layers);
  }
  if (!std::ranges::all_of(suite.stacks, &Stack::counted))
    note("the suite does not say how many layers there are, so one counts; give --layers");
  if (std::ranges::any_of(suite.stacks, [](const Stack& stack) {
        const LayerKind& kind = stack.kinds.front();
        return stack.kinds.size() == 1 && kind.geometry.topk > 0 && !is_indexer(kind.geometry);
      }))
    note("the cache of the indexer, which chooses the topk entries, is not counted");
  MemoryBudget budget = budget_for(arguments, suite);
  if (arguments.memory_gib > 0)
    budget.device.memory_bytes = static_cast<int64_t>(arguments.memory_gib * 0x1p30);
  budget.usable_share = arguments.usable_percent / 100;
  budget.model_weight_bytes = weight_bytes(arguments);
  budget.batch = count_option_or("--batch", arguments.batch, 0);
  budget.context = count_option_or("--context", arguments.context, 0);
  if (budget.batch > kMaxBatch || budget.context > MLA_MAX_KV_LEN)
    reject("--batch may be {} at most, and --context {}", kMaxBatch, MLA_MAX_KV_LEN);

  const Json summary = memory_json(suite, budget);
  invocation.json ? print_json(summary) : print(memory_text(summary));
  return kDone;
}

}  // namespace

Command memory_command() {
  return {"memory", "Show the sizes of the KV cache and the workspace, and what fits",
          "memory --model config.json --tp 8 --kv-format bf16,fp8 --device H200 --parameters 671B "
          "--weight-bits 8",
          run_memory};
}

}  // namespace mla::cli
