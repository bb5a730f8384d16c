#include "leaderboard/attempt.hpp"

#include <algorithm>

#include "harness/worker_bench.hpp"
#include "leaderboard/entry_checker.hpp"
#include "leaderboard/shapes.hpp"
#include "tuning/candidates.hpp"
#include "tuning/race.hpp"

namespace mla {
namespace {

// A Python entry may compile when it first meets a shape.
constexpr double kCompileAllowanceS = 100;
constexpr size_t kMostRemarkBytes = 200;

// One problem with the kernel's candidates for it, likeliest first.
struct EntryProblem {
  Problem problem;
  std::vector<Candidate> candidates;
  std::unique_ptr<EntryChecker> checker;
};

class Attempter {
 public:
  Attempter(WorkerPool& pool, const KernelInfo& kernel, Suite suite, const AttemptOptions& options)
      : pool_(pool), kernel_(kernel), suite_(std::move(suite)), options_(options) {
    // Of the suite's choices of kernels, only the parameters that it pins for this one apply.
    for (std::vector<KernelChoice>& choices : suite_.kernels)
      std::erase_if(choices,
                    [&](const KernelChoice& choice) { return !kernel_matches(choice.pattern, kernel.name); });
    check_kernel_choices(suite_, {kernel});
  }

  Attempt run(EntryRecord entry) {
    try {
      std::vector<EntryProblem> items =
          is_python() ? python_problems(problems_of(suite_.tasks)) : plugin_problems();
      std::vector<EntryProblem> checks = is_python() ? python_problems(suite_.checks) : plugin_checks();
      steps_ = checks.size() + 2 * items.size();
      for (EntryProblem& item : checks) validate(item);
      for (EntryProblem& item : items) {
        validate(item);
        settle_pace(*item.checker);
      }
      std::map<int32_t, EntryRecord> by_format;  // A Python entry is one, whatever it reads.
      entry.remark = remark_;
      for (EntryProblem& item : items) {
        const int32_t format = is_python() ? 0 : item.problem.geometry.kv_format;
        by_format.try_emplace(format, entry).first->second.results.push_back(time(item));
      }
      Attempt attempt{mode_of(pace_), {}, std::move(trials_)};
      for (auto& [format, record] : by_format) attempt.records.push_back(std::move(record));
      return attempt;
    } catch (const WorkerFailure& failure) {
      entry.status = failure.trial_status();
      entry.remark = failure.what();
      entry.failed_on = shape_at_hand_;
      Attempt rejected{options_.mode, {entry}, {}};
      if (!is_python() && entry.status == Status::kIncorrect)
        rejected.wrong_build = {kernel_.name, kernel_.hash};
      return rejected;
    }
  }

 private:
  bool is_python() const { return kernel_.name == kPythonKernel; }

  std::vector<EntryProblem> python_problems(const std::vector<Problem>& problems) const {
    std::vector<EntryProblem> items;
    for (const Problem& shape : shapes_of(problems)) items.push_back({shape, {{kernel_.name, {}}}, nullptr});
    return items;
  }

  // A plugin ranks under each format in which it supports every problem.
  std::vector<EntryProblem> plugin_problems() {
    std::vector<EntryProblem> items;
    std::map<int32_t, std::string> refusals;  // by format
    for (Task task : suite_.tasks) {
      mla_geometry& geometry = task.problem.geometry;
      geometry.precision = std::max<int32_t>(geometry.precision, kernel_.precision);
      if (std::ranges::count(items, task.problem, &EntryProblem::problem) > 0) continue;
      CandidateList offered =
          gather_candidates(pool_, suite_, task, {{kernel_.name}, options_.exhaustive, {}});
      std::erase_if(offered.candidates,
                    [&](const Candidate& candidate) { return candidate.kernel != kernel_.name; });
      if (offered.candidates.empty()) {
        refusals.try_emplace(geometry.kv_format,
                             fmt::format("{}: {}", task.problem.text(), offered.refusals[kernel_.name]));
      }
      items.push_back({task.problem, offered.candidates, nullptr});
    }
    std::erase_if(
        items, [&](const EntryProblem& item) { return refusals.contains(item.problem.geometry.kv_format); });
    if (items.empty()) {
      throw WorkerFailure(Status::kUnsupported, MLA_ERROR_UNSUPPORTED,
                          "in no format does it support every shape; " + refusals.begin()->second);
    }
    return items;
  }

  std::vector<EntryProblem> plugin_checks() {
    std::vector<EntryProblem> items;
    for (Problem problem : suite_.checks) {
      problem.geometry.precision = kernel_.precision;
      const auto proposal = pool_.propose(kernel_, problem.geometry, problem.step(), {}, false);
      if (!proposal.candidates.empty()) items.push_back({problem, proposal.candidates, nullptr});
    }
    return items;
  }

  void begin(const EntryProblem& item, const char* action) {
    shape_at_hand_ = is_python() ? item.problem.shape_text() : item.problem.text();
    options_.progress(fmt::format("{} {}", action, shape_at_hand_), steps_done_++, steps_);
  }

  WorkerBench bench_for(const Problem& problem) {
    return {pool_,
            problem,
            {.mode = mode_of(pace_),
             .seed = mix(entropy_(), entropy_()),
             .timeout_s = options_.timeout_s,
             .wrong_cases = options_.wrong_cases}};
  }

  void start_checker(EntryProblem& item, const Candidate& candidate) {
    const double default_s =
        bench_for(item.problem).default_timeout_s() + (is_python() ? kCompileAllowanceS : 0);
    item.checker = std::make_unique<EntryChecker>(
        pool_, candidate, item.problem, options_.timeout_s.value_or(default_s), options_.wrong_cases.get());
  }

  void validate(EntryProblem& item) {
    begin(item, "checking");
    start_checker(item, item.candidates.front());
    if (is_python()) item.checker->find_formats();
    item.checker->validate();
  }

  [[noreturn]] static void fail_with(const Trial& trial) {
    throw WorkerFailure(trial.status, MLA_ERROR_DEVICE,
                        fmt::format("{}: {}", trial.candidate.text(), trial.message));
  }

  std::optional<Trial> check_edges(WorkerBench& bench, const Problem& problem, const Candidate& candidate) {
    const std::string key = edge_key(problem, candidate, kernel_.hash, pool_.device());
    if (edge_passes_.contains(key)) return std::nullopt;
    Trial trial = bench.check_edges(candidate);
    if (trial.status != Status::kOk) return trial;
    edge_passes_.insert(key);
    return std::nullopt;
  }

  // All shapes are timed at the pace of the slowest, since modes are never compared.
  void settle_pace(EntryChecker& checker) {
    if (pool_.device().info.backend == MLA_BACKEND_CPU) return;  // It has neither graphs nor streams.
    while (pace_ != Pace::kUntilIdle) {
      const std::optional<std::string> objection = checker.objection_to(pace_);
      if (!objection) return;
      remark_ =
          pace_ == Pace::kGraph
              ? "it does not work in a graph: " + objection->substr(0, kMostRemarkBytes)
              : "it leaves work on another stream, so it is timed from its call until the device is idle";
      pace_ = pace_ == Pace::kGraph ? Pace::kCold : Pace::kUntilIdle;
    }
  }

  // The tuner's own race, whose trials can win routes.
  Candidate sweep(const EntryProblem& item) {
    std::vector<CandidateRecord> offered;
    offered.reserve(item.candidates.size());
    for (const Candidate& candidate : item.candidates) offered.push_back({candidate, {}, {}});
    WorkerBench bench = bench_for(item.problem);
    const Race race{
        .rules = RaceRules::for_backend(pool_.device().info.backend),
        .on_trial =
            [&](const Trial& trial) {
              if (is_fault(trial.status)) fail_with(trial);
              trials_.emplace_back(item.problem, trial);
            },
        .check_edges =
            [&](const Candidate& candidate) { return check_edges(bench, item.problem, candidate); }};
    race.run(bench, offered);
    if (best_of(offered) == nullptr) fail_with(trials_.back().second);
    return best_of(offered)->candidate;
  }

  EntryResult time(EntryProblem& item) {
    begin(item, "timing");
    Candidate candidate = item.candidates.front();
    if (!is_python() && pace_ != Pace::kUntilIdle) {
      candidate = sweep(item);
      start_checker(item, candidate);
    } else if (!is_python()) {
      WorkerBench bench = bench_for(item.problem);
      if (const auto failure = check_edges(bench, item.problem, candidate)) fail_with(*failure);
    }
    EntryChecker& checker = *item.checker;
    WorkerBench floor_bench = bench_for(checker.problem());
    auto rounds_us = checker.time(pace_, floor_bench);
    return {checker.problem(),      candidate,           std::move(rounds_us),
            floor_bench.floor_us(), checker.rel_error(), checker.reads_several_formats()};
  }

  WorkerPool& pool_;
  const KernelInfo& kernel_;
  Suite suite_;
  const AttemptOptions& options_;
  std::random_device entropy_;
  Pace pace_ = options_.mode == Mode::kGraph ? Pace::kGraph : Pace::kCold;
  std::string remark_;
  std::string shape_at_hand_;
  size_t steps_ = 0;
  size_t steps_done_ = 0;
  std::vector<std::pair<Problem, Trial>> trials_;
  std::set<std::string> edge_passes_;
};

}  // namespace

Attempt attempt_suite(WorkerPool& pool, const KernelInfo& kernel, const Suite& suite,
                      const EntryRecord& entry, const AttemptOptions& options) {
  Attempt attempt = Attempter(pool, kernel, suite, options).run(entry);
  pool.replace_worker(kernel.name);
  return attempt;
}

}  // namespace mla
