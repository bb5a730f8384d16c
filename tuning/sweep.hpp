#pragma once

#include <atomic>
#include <mutex>

#include "harness/worker_bench.hpp"
#include "store/current.hpp"
#include "tuning/candidate_record.hpp"
#include "tuning/candidates.hpp"
#include "tuning/problem_queue.hpp"
#include "tuning/race.hpp"
#include "tuning/stored_fit.hpp"
#include "tuning/thread_group.hpp"

namespace mla {

struct Outcome {
  enum class Kind : uint8_t { kMeasured, kTooLarge, kOutOfBudget, kNoWorkingKernel };

  Task task;
  Purpose purpose = Purpose::kShape;
  std::optional<Candidate> fallback;  // what libmla runs here without a table
  Kind kind = Kind::kMeasured;
  std::string remark;  // why it was not measured
  std::vector<CandidateRecord> records;
  std::map<Rule, std::vector<Candidate>> by_rule;
  // What libmla runs here with the fitted table, which an earlier run may have timed. It has no trials unless
  // it is a finalist.
  CandidateRecord routed;

  // Only where the suite asks for a route. All may decline what is measured besides.
  bool lacks_kernel() const {
    return kind == Kind::kNoWorkingKernel && (purpose == Purpose::kShape || task.problem.kv_capacity > 0);
  }

  // Of a finalist, with the best values for the parameters that the rule leaves open.
  std::optional<double> rule_time_us(Rule rule) const;
};

// Told what is being measured, and how long the rest may take (negative while unknown).
using Progress = std::function<void(const std::string& what, size_t done, size_t total, double seconds_left)>;

struct SweepOptions {
  BenchOptions bench;
  std::optional<int64_t> renewal;  // whose trials alone are reused
  std::optional<double> budget_s;
  Progress progress = [](auto&&...) {};
};

// A device's workers, and the run that its trials are stored under.
struct Card {
  WorkerPool* pool;
  Run run;
};

// Races problems and stores the trials as they end. Trials that the series has are not repeated.
class Sweep {
 public:
  struct Entry {
    Task task;
    std::function<CandidateList(WorkerPool&)> candidates;
    std::vector<Candidate> seeded;         // finalists whatever their times
    std::vector<CandidateRecord> earlier;  // from this sweep, to go on from
    Purpose purpose = Purpose::kShape;
    Depth depth = Depth::kFull;
  };

  // The cards are of one series. They work side by side, and each problem stays on one of them.
  Sweep(Store& store, std::vector<Card> cards, SweepOptions options);

  std::vector<Outcome> measure(const std::vector<Entry>& entries);

  // For a problem of the suite that only asks for others to be measured.
  void mark_finished(const Problem& problem);

  // Lets a renewal's trials replace the earlier ones.
  void finish_suite();
  Fit fit();

  // Whether the record's build has been found wrong since its race.
  bool is_outdated(const CandidateRecord& record) const;

  const DeviceDescription& device() const { return series().device; }
  const std::vector<KernelInfo>& kernels() const { return cards_.front().pool->kernels(); }
  size_t new_trials() const { return new_trials_; }

 private:
  class ProblemRace;

  const Series& series() const { return cards_.front().run.series; }
  ProblemQueue queue_for(const std::vector<Entry>& entries) const;
  void work_through(ProblemQueue& queue, size_t card, const std::vector<Entry>& entries,
                    std::vector<Outcome>& outcomes);

  Store& store_;
  std::vector<Card> cards_;
  SweepOptions options_;
  Clock::time_point start_ = Clock::now();
  std::map<std::pair<std::string, Purpose>, std::vector<Trial>> known_;  // by key
  std::map<std::string, size_t> begun_on_;                               // the card, by the problem's JSON
  std::mutex mutex_;  // over the store, the queue, the progress line and the next four
  std::map<KernelBuild, std::string> wrong_builds_;
  std::set<std::string> edge_passes_;
  Clock::time_point next_commit_;
  size_t new_trials_ = 0;
  std::atomic<bool> failed_ = false;  // One card's failure stops them all.
  ThreadGroup threads_;
};

}  // namespace mla
