#include "tuning/sweep.hpp"

#include <algorithm>

#include "harness/worker/interrupt.hpp"
#include "kernels/catalog.hpp"
#include "store/renewals.hpp"

namespace mla {
namespace {

// Ends a race on one card after another card has failed.
struct CalledOff {};

// These say more about the machine at the time than about the kernel, so a later run tries again.
bool is_passing_failure(const Trial* failure) {
  return failure != nullptr &&
         (failure->status == Status::kOutOfMemory || failure->status == Status::kUnstable ||
          failure->message.starts_with(kKilledMessage) || failure->message.starts_with(kLoadFailure));
}

// The closing table has each rule's time, a board each kernel's, and every route is held against the default.
// A held-out shape needs only the kernels that are not built in.
std::vector<std::vector<Candidate>> published_groups(const CandidateList& offered, const Outcome& outcome) {
  std::map<std::string, std::vector<Candidate>> by_kernel;
  for (const Candidate& candidate : offered.candidates) {
    if (outcome.purpose == Purpose::kShape || !is_built_in(candidate.kernel))
      by_kernel[candidate.kernel].push_back(candidate);
  }
  std::vector<std::vector<Candidate>> groups;
  if (outcome.fallback) groups.push_back({*outcome.fallback});
  for (const auto& [kernel, candidates] : by_kernel) groups.push_back(candidates);
  for (const auto& [rule, candidates] : offered.by_rule) groups.push_back(candidates);
  return groups;
}

// Nothing unless every candidate has declined.
std::optional<std::string> reasons_for_declining(const std::vector<CandidateRecord>& records) {
  std::set<std::string> reasons;
  for (const CandidateRecord& record : records) {
    const Trial* failure = record.failure();
    if (failure == nullptr || failure->status != Status::kUnsupported) return std::nullopt;
    reasons.insert(fmt::format("{} {}", record.candidate.kernel, failure->message));
  }
  return fmt::format("{}", fmt::join(reasons, "; "));
}

}  // namespace

std::optional<double> Outcome::rule_time_us(Rule rule) const {
  std::optional<double> best;
  if (!by_rule.contains(rule)) return best;
  for (const Candidate& candidate : by_rule.at(rule)) {
    if (const CandidateRecord* record = find_finalist(records, candidate))
      best = std::min(best.value_or(INFINITY), record->time_us());
  }
  return best;
}

// One problem on one card.
class Sweep::ProblemRace {
 public:
  ProblemRace(Sweep& sweep, const Card& card, const Entry& entry, std::function<void()> on_trial)
      : sweep_(sweep), pool_(*card.pool), run_(card.run), entry_(entry), on_trial_(std::move(on_trial)) {}

  // What was found is stored however the race ends.
  Outcome run(double allowance_s) {
    Outcome outcome;
    try {
      outcome = settle(allowance_s);
    } catch (const DatabaseError&) {
      throw;
    } catch (...) {
      commit();
      throw;
    }
    findings_.finished = outcome.kind != Outcome::Kind::kOutOfBudget &&
                         (measured_ || outcome.kind != Outcome::Kind::kMeasured);
    commit();
    return outcome;
  }

  double seconds() const { return seconds_since(start_); }
  bool measured_anything() const { return measured_; }

 private:
  Outcome settle(double allowance_s) {
    CandidateList offered = entry_.candidates(pool_);
    for (const Candidate& candidate : entry_.seeded) {
      if (pool_.find(candidate.kernel) != nullptr) offered.add(candidate);
    }
    Outcome outcome{.task = entry_.task,
                    .purpose = entry_.purpose,
                    .fallback = Defaults(pool_.device()).of(entry_.task.problem),
                    .by_rule = offered.by_rule};
    if (offered.candidates.empty()) {
      record_refusals(offered, outcome);
      return outcome;
    }
    for (const Candidate& candidate : offered.candidates)
      outcome.records.emplace_back(recall(candidate)).wrong_build = wrong_build(candidate);
    if (allowance_s > 0) {
      race(allowance_s, offered, outcome);
    } else if (!has_result(outcome)) {
      outcome.kind = Outcome::Kind::kOutOfBudget;
    }
    return outcome;
  }

  bool has_result(const Outcome& outcome) const {
    return std::ranges::any_of(outcome.records, entry_.depth == Depth::kScreen
                                                    ? &CandidateRecord::works
                                                    : &CandidateRecord::is_finalist);
  }

  CandidateRecord recall(const Candidate& candidate) const {
    const auto earlier = std::ranges::find(entry_.earlier, candidate, &CandidateRecord::candidate);
    if (earlier != entry_.earlier.end()) return *earlier;
    const KernelInfo* kernel = pool_.find(candidate.kernel);
    const std::string key = trial_key(entry_.task.problem, candidate, kernel == nullptr ? "" : kernel->hash,
                                      run_.series.device, run_.series.mode);
    const auto found = sweep_.known_.find({key, entry_.purpose});
    CandidateRecord record{candidate, found == sweep_.known_.end() ? std::vector<Trial>{} : found->second,
                           key};
    if (is_passing_failure(record.failure())) record.trials.clear();
    return record;
  }

  void commit() {
    if (findings_.trials.empty() && findings_.edge_passes.empty() && !findings_.finished) return;
    const std::scoped_lock lock(sweep_.mutex_);
    const Clock::time_point start = Clock::now();
    sweep_.store_.add(run_, entry_.task.problem, entry_.purpose, std::exchange(findings_, {}));
    // A commit waits for the disk, which can take longer than a trial. So quick trials share one.
    constexpr int kWorkPerCommit = 20;
    sweep_.next_commit_ = Clock::now() + kWorkPerCommit * (Clock::now() - start);
  }

  void add_trial(const Trial& trial) {
    findings_.trials.push_back(trial);
    measured_ = true;
    std::unique_lock lock(sweep_.mutex_);
    if (trial.status == Status::kIncorrect)
      sweep_.wrong_builds_.try_emplace({trial.candidate.kernel, trial.kernel_hash},
                                       "on " + entry_.task.problem.text());
    ++sweep_.new_trials_;
    on_trial_();
    const bool due = trial.status != Status::kOk || Clock::now() >= sweep_.next_commit_;
    lock.unlock();
    if (due) commit();
    if (sweep_.failed_) throw CalledOff{};
  }

  std::string wrong_build(const Candidate& candidate) const {
    const KernelInfo* kernel = pool_.find(candidate.kernel);
    const std::scoped_lock lock(sweep_.mutex_);
    const auto found = sweep_.wrong_builds_.find({candidate.kernel, kernel == nullptr ? "" : kernel->hash});
    return found == sweep_.wrong_builds_.end() ? "" : found->second;
  }

  std::optional<Trial> check_edges(WorkerBench& bench, const Candidate& candidate) {
    const std::string key =
        edge_key(entry_.task.problem, candidate, pool_.find(candidate.kernel)->hash, pool_.device());
    std::unique_lock lock(sweep_.mutex_);
    if (sweep_.edge_passes_.contains(key)) return std::nullopt;
    lock.unlock();
    Trial trial = bench.check_edges(candidate);
    if (trial.status != Status::kOk) return trial;
    findings_.edge_passes.push_back(key);
    lock.lock();
    sweep_.edge_passes_.insert(key);
    return std::nullopt;
  }

  void record_refusals(const CandidateList& offered, Outcome& outcome) {
    std::vector<std::string> reasons;
    for (const auto& [kernel, reason] : offered.refusals) {
      reasons.push_back(fmt::format("{} {}", kernel, reason));
      if (!recall({kernel, {}}).trials.empty()) continue;
      add_trial({.candidate = {kernel, {}},
                 .kernel_hash = pool_.find(kernel)->hash,
                 .status = Status::kUnsupported,
                 .message = reason});
    }
    outcome.kind = Outcome::Kind::kNoWorkingKernel;
    outcome.remark = reasons.empty() ? "none of the chosen kernels is for this device"
                                     : fmt::format("{}", fmt::join(reasons, "; "));
  }

  void race(double allowance_s, const CandidateList& offered, Outcome& outcome) {
    BenchOptions options = sweep_.options_.bench;
    if (entry_.depth != Depth::kFull) options.trusted = outcome.fallback;
    WorkerBench bench(pool_, entry_.task.problem, options);
    const Race race{.rules = RaceRules::for_backend(pool_.device().info.backend),
                    .on_trial = [&](const Trial& trial) { add_trial(trial); },
                    .out_of_time = [&] { return seconds() > allowance_s; },
                    .seeded = {entry_.seeded.begin(), entry_.seeded.end()},
                    .depth = entry_.depth,
                    .published = published_groups(offered, outcome),
                    .check_edges = [&](const Candidate& candidate) { return check_edges(bench, candidate); },
                    .wrong_build = [&](const Candidate& candidate) { return wrong_build(candidate); }};
    try {
      race.run(bench, outcome.records);
      if (!has_result(outcome)) {
        outcome.kind = Outcome::Kind::kNoWorkingKernel;
        outcome.remark = reasons_for_declining(outcome.records).value_or("every candidate failed");
      }
    } catch (const Error& error) {
      if (error.status() != MLA_ERROR_OUT_OF_MEMORY && error.status() != MLA_ERROR_UNSUPPORTED) throw;
      outcome.kind = error.status() == MLA_ERROR_OUT_OF_MEMORY ? Outcome::Kind::kTooLarge
                                                               : Outcome::Kind::kNoWorkingKernel;
      outcome.remark = error.what();
    }
  }

  Sweep& sweep_;
  WorkerPool& pool_;
  const Run& run_;
  const Entry& entry_;
  std::function<void()> on_trial_;
  Clock::time_point start_ = Clock::now();
  Findings findings_;  // since the last commit
  bool measured_ = false;
};

Sweep::Sweep(Store& store, std::vector<Card> cards, SweepOptions options)
    : store_(store),
      cards_(std::move(cards)),
      options_(std::move(options)),
      wrong_builds_(wrong_builds(store, series().device)),
      edge_passes_(edge_passes(store)),
      threads_(cards_.size()) {
  const std::vector<History> histories =
      options_.renewal ? renewed_trials(store, series(), *options_.renewal) : current_trials(store, series());
  std::map<int64_t, size_t> card_of_run;
  for (const RunRecord& record : cards_.size() > 1 ? store.runs() : std::vector<RunRecord>{}) {
    for (size_t card = 0; card < cards_.size(); ++card) {
      if (cards_[card].run.series.device.info.index == record.run.series.device.info.index)
        card_of_run[record.run.id] = card;
    }
  }
  for (const History& history : histories) {
    if (const auto card = card_of_run.find(history.trials.back().run); card != card_of_run.end())
      begun_on_[json_text(problem_json(history.problem))] = card->second;
    for (CandidateRecord& record : records_of(history))
      known_[{record.key, history.purpose}] = std::move(record.trials);
  }
}

// Two cards of one kind can differ by more than close candidates do, so a problem stays where it was begun.
ProblemQueue Sweep::queue_for(const std::vector<Entry>& entries) const {
  const DeviceDescription& device = series().device;
  ProblemQueue queue(cards_.size());
  for (const Entry& entry : entries) {
    const Problem& problem = entry.task.problem;
    const bool may_fit = problem.cache_bytes() < device.memory_bytes;
    const auto begun = begun_on_.empty() ? begun_on_.end() : begun_on_.find(json_text(problem_json(problem)));
    queue.add(may_fit ? tuning_weight(problem, device.info.backend == MLA_BACKEND_CPU) : 1,
              begun == begun_on_.end() ? std::nullopt : std::optional(begun->second));
  }
  return queue;
}

void Sweep::work_through(ProblemQueue& queue, size_t card, const std::vector<Entry>& entries,
                         std::vector<Outcome>& outcomes) {
  std::unique_lock lock(mutex_);
  while (const std::optional<size_t> next = failed_ ? std::nullopt : queue.take(card)) {
    throw_if_interrupted();
    const size_t item = *next;
    const Clock::time_point start = Clock::now();
    const double budget_left_s = options_.budget_s.value_or(INFINITY) - seconds_since(start_);
    const double allowance_s = budget_left_s * queue.share(item);
    ProblemRace race(*this, cards_[card], entries[item], [&] {
      const std::optional<double> estimate_s = queue.seconds_left();
      const double left_s =
          estimate_s ? std::max(std::min(*estimate_s, budget_left_s) - seconds_since(start), 0.0) : -1;
      options_.progress(entries[item].task.problem.text(), item, entries.size(), left_s);
    });
    lock.unlock();
    outcomes[item] = race.run(allowance_s);
    lock.lock();
    if (cards_.size() > 1 && race.measured_anything())
      begun_on_[json_text(problem_json(entries[item].task.problem))] = card;
    queue.finish(item, race.measured_anything() ? std::optional(race.seconds()) : std::nullopt);
  }
}

std::vector<Outcome> Sweep::measure(const std::vector<Entry>& entries) {
  ProblemQueue queue = queue_for(entries);
  std::vector<Outcome> outcomes(entries.size());
  failed_ = false;
  threads_.run([&](size_t card) {
    try {
      work_through(queue, card, entries, outcomes);
    } catch (const CalledOff&) {
      return;
    } catch (...) {
      failed_ = true;
      throw;
    }
  });
  return outcomes;
}

void Sweep::mark_finished(const Problem& problem) {
  store_.add(cards_.front().run, problem, Purpose::kShape, {.finished = true});
}

void Sweep::finish_suite() {
  if (options_.renewal) finish_renewal(store_, *options_.renewal);
}

Fit Sweep::fit() { return refit(store_, cards_.back().run); }

bool Sweep::is_outdated(const CandidateRecord& record) const {
  return record.works() && wrong_builds_.contains({record.candidate.kernel, record.build()});
}

}  // namespace mla
