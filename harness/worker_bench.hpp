#pragma once

#include "harness/bench.hpp"
#include "harness/edges.hpp"
#include "harness/verify/judge.hpp"
#include "harness/worker/pool.hpp"
#include "harness/wrong_cases.hpp"

namespace mla {

struct BenchOptions {
  Mode mode = Mode::kGraph;
  uint64_t seed = 0;
  std::optional<double> timeout_s;  // for one request; by default it grows with the problem
  // For loads that only rank candidates. A result that agrees with this built-in kernel's passes, and any
  // other goes before the reference. There is then no floor.
  std::optional<Candidate> trusted;
  std::shared_ptr<WrongCases> wrong_cases;  // null saves none
};

// Runs candidates in workers and judges them here, where no outside code is ever loaded. Nothing is set up
// until the first candidate, and each reference is computed once.
class WorkerBench final : public Bench {
 public:
  WorkerBench(WorkerPool& pool, Problem problem, BenchOptions options);

  Trial measure(const Candidate& candidate, const Effort& effort) override;

  // Runs the candidate on the problem's edge calls. The trial has no time.
  Trial check_edges(const Candidate& candidate);

  double floor_us(bool new_data = false);
  double retimed_floor_us(bool new_data = false);  // the better of the last floor and a new one
  double default_timeout_s() const;

 private:
  uint64_t seed_of(bool new_data) const;
  std::vector<int32_t> sampled(bool new_data) const;
  void learn_trusted_result();
  double timeout_s_for(const std::string& kernel) const;
  void load(const std::string& kernel, bool new_data);
  const Expected& expected(bool new_data, QueryKind kind);
  bool judge_call(Trial& trial, const GeneratedCall& call, const Observed& observed, const Expected& wanted);
  bool judge_reply(Trial& trial, const Json& reply, bool new_data, QueryKind kind);
  void run(Trial& trial, const Effort& effort);
  bool run_edge(Trial& trial, const EdgeCall& call);

  WorkerPool& pool_;
  Problem problem_;
  BenchOptions options_;
  std::optional<double> floor_us_;
  std::optional<double> format_loss_;
  std::optional<Expected> trusted_result_;
  std::map<std::pair<bool, QueryKind>, Expected> expected_;
  std::map<std::string, Expected> expected_at_edges_;  // by the problem's JSON
};

// Runs one candidate on a case file, in a worker, against the file's expected result.
Trial check_case(WorkerPool& pool, const std::filesystem::path& path, const Case& data,
                 const Candidate& candidate, double timeout_s);
Trial check_case(WorkerPool& pool, const GeneratedCall& call, const Expected& expected,
                 const Candidate& candidate, double timeout_s);

}  // namespace mla
