#include "cli/trace_options.hpp"

#include "cli/support.hpp"

#include <ranges>

#include "base/random.hpp"
#include "workloads/shapes/suite.hpp"

namespace mla::cli {
namespace {

TraceFormat format_of(const TraceArguments& arguments) {
  TraceFormat format;
  for (const std::string& list : arguments.columns) {
    for (const auto part : std::views::split(list, ',')) {
      const std::string pair(part.begin(), part.end());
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

}  // namespace

void add_trace_options(Options& options, TraceArguments& arguments) {
  options.add("--trace", arguments.file, "A request log, as CSV or JSON Lines").required();
  options.add("--requests", arguments.requests, "Take only the earliest so many");
  options.add("--rate", arguments.rate, "Requests arrive this many times as fast")
      .within(1e-6, 1e9)
      .showing_default();
  options.add("--columns", arguments.columns,
              "Names of the time, prompt, output, blocks and priority columns, as in time=ts,prompt=in");
  options.add("--time-unit", arguments.time_unit, "Of times that are numbers")
      .one_of({kTimeUnits.names.begin(), kTimeUnits.names.end()});
  options.add("--date-order", arguments.date_order, "Of dates like 01/02/2024")
      .one_of({kDateOrders.names.begin(), kDateOrders.names.end()});
  options
      .add("--block-tokens", arguments.given_block_tokens,
           "The tokens that one block id stands for; by default told from the trace")
      .within(1, 1 << 20);
  options.flag("--mixed-priorities", arguments.mixed_priorities,
               "Give each request a seeded priority from 0 to 3");
}

Trace load_trace(const TraceArguments& arguments) {
  const TraceFormat format = format_of(arguments);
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

}  // namespace mla::cli
