// Which candidates a problem is measured with.
#pragma once

#include "dispatch/router.hpp"
#include "harness/worker/pool.hpp"
#include "kernels/rules.hpp"
#include "tuning/kernel_choices.hpp"

namespace mla {

struct CandidateList {
  std::vector<Candidate> candidates;  // distinct, likeliest first
  std::map<Rule, std::vector<Candidate>> by_rule;
  std::map<std::string, std::string> refusals;  // by kernel

  void add(const Candidate& candidate);
};

struct CandidateOptions {
  std::vector<std::string> patterns;  // empty means all
  bool exhaustive = false;
  std::vector<Rule> rules;
  bool with_default = false;
};

// The default and a rule's candidates take part where their kernel does, with its parameters left open.
CandidateList gather_candidates(WorkerPool& pool, const Suite& suite, const Task& task,
                                const CandidateOptions& options);

// What libmla runs without a table.
class Defaults {
 public:
  explicit Defaults(DeviceDescription device) : device_(std::move(device)) {}

  // Nothing where no kernel computes the problem.
  std::optional<Candidate> of(const Problem& problem);

 private:
  DeviceDescription device_;
  std::map<GeometryKey, std::optional<Router>> routers_;
};

// The table's candidate, which may be a plugin's; or the library's default where the table is null or has
// none to run.
CandidateList routed_candidates(WorkerPool& pool, const RoutingTable* table, const Problem& problem);

// Rejects a table under which routed_candidates would time the default for some of the problems, and names
// them.
void check_table_covers(const std::string& file, const RoutingTable& table, const WorkerPool& pool,
                        const std::vector<Problem>& problems);

// "a; b; c and 12 more"
std::string problem_list(const std::vector<Problem>& problems);

}  // namespace mla
