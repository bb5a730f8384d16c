// The parent's side of fair play. Every sample has a new secret seed, and its output is judged here, where no
// outside code runs. A breach throws WorkerFailure.
#pragma once

#include <random>

#include "harness/verify/judge.hpp"
#include "harness/worker/pool.hpp"
#include "harness/worker_bench.hpp"
#include "harness/wrong_cases.hpp"
#include "leaderboard/sample_request.hpp"

namespace mla {

// One candidate of an entry on one problem.
class EntryChecker {
 public:
  EntryChecker(WorkerPool& pool, Candidate candidate, Problem problem, double timeout_s,
               WrongCases* wrong_cases);

  // Finds which caches a Python entry reads, by changing each in turn.
  void find_formats();

  // Checks plain calls. A Python entry that needs it is lowered to precision `fast`, here or later.
  void validate();

  // Why the entry cannot be timed at this pace, or nothing.
  std::optional<std::string> objection_to(Pace pace);

  // The samples of each round.
  std::vector<std::vector<double>> time(Pace pace, WorkerBench& floor_bench);

  // With the format that it reads, or the smallest of several, and the precision that it meets.
  const Problem& problem() const { return problem_; }
  bool reads_several_formats() const { return formats_.size() > 1; }
  double rel_error() const { return rel_error_; }

 private:
  struct Sample {
    Observed observed;
    double time_us;
    int calls;
    double wall_us;
    int64_t held_bytes;
  };

  bool is_python() const { return candidate_.kernel == kPythonKernel; }
  bool is_fast() const { return problem_.geometry.precision == MLA_PRECISION_FAST; }
  uint64_t secret() { return mix(entropy_(), entropy_()); }
  SampleRequest new_sample(Pace pace, QueryKind kind, bool thorough);
  Sample run_sample(const SampleRequest& wanted);
  Sample sample_and_judge(const SampleRequest& wanted);
  [[noreturn]] void reject_sample(const SampleRequest& wanted, const Problem& problem,
                                  const Observed& observed, const Gate& gate, const Verdict& verdict);
  Sample spot_check(Pace pace);
  void check_coarse(Pace pace);

  WorkerPool& pool_;
  Candidate candidate_;
  Problem problem_;
  double timeout_s_;
  WrongCases* wrong_cases_;  // may be null
  std::random_device entropy_;
  uint64_t load_seed_ = secret();
  Json loaded_problem_ = problem_json(problem_);
  std::vector<int32_t> formats_{problem_.geometry.kv_format};
  double rel_error_ = 0;
  bool is_probing_pace_ = false;  // A wrong result then rejects only the pace.
};

}  // namespace mla
