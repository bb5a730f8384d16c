// Serves one trace several times: with the table, and with each rule.
#pragma once

#include "kernels/rules.hpp"
#include "serving/engine.hpp"
#include "serving/replay/coverage.hpp"
#include "workloads/models/stack.hpp"

namespace mla::serving {

struct ReplayOptions {
  EngineOptions engine;
  std::shared_ptr<const RoutingTable> table;  // null for libmla's built-in one
  std::vector<Rule> rules;
  int64_t check_every = 500;  // steps
  std::function<void(const std::string& policy, size_t requests_done)> progress = [](auto&&...) {};
};

struct PolicyRun {
  std::string policy;
  Service service;
  int64_t checked_steps = 0;
  double rel_error = 0;
  std::string fault;        // the first wrong result
  std::string unsupported;  // why it could not run
};

struct Replay {
  std::vector<PolicyRun> runs;  // the table's is first
  std::vector<Gap> gaps;
};

Replay replay(Device& device, const Stack& stack, const Traffic& traffic, const ReplayOptions& options);

// Without kernels: attention takes as long as reading the batch's cache. The same input gives the same
// result.
Replay replay_at_bandwidth(double bytes_per_s, const Stack& stack, const Traffic& traffic,
                           const ReplayOptions& options);

}  // namespace mla::serving
