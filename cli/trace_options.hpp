// Which requests a command takes from a trace.
#pragma once

#include "cli/command_line.hpp"
#include "workloads/traces/trace.hpp"

namespace mla::cli {

struct TraceArguments {
  std::string file;
  std::vector<std::string> columns;
  std::string time_unit;
  std::string date_order;
  std::string requests;
  double rate = 1;
  int given_block_tokens = 0;
  bool mixed_priorities = false;
};

void add_trace_options(Options& options, TraceArguments& arguments);
// Its `block_tokens` is always set.
Trace load_trace(const TraceArguments& arguments);

}  // namespace mla::cli
