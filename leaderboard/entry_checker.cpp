#include "leaderboard/entry_checker.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/bench.hpp"
#include "harness/inputs/synthetic.hpp"
#include "harness/verify/explain.hpp"
#include "harness/verify/reference.hpp"

namespace mla {
namespace {

constexpr int kRounds = 3;
constexpr double kRenewalUsPerByte = 0.05;  // generous

[[noreturn]] void reject_entry(Status status, const std::string& reason) {
  throw WorkerFailure(status, MLA_ERROR_DEVICE, reason);
}

// Every sample is judged, so each can afford only a few sequences. The entry cannot know which.
std::vector<int32_t> few_sequences(const Problem& problem, uint64_t seed) {
  constexpr double kMultiplyAddBudget = 1e8;
  const double affordable = kMultiplyAddBudget / problem.multiply_adds() * problem.batch;
  const auto count = static_cast<size_t>(std::clamp<double>(affordable, 1, std::min(problem.batch, 8)));
  std::set<int32_t> chosen;
  for (Random random(seed); chosen.size() < count;) chosen.insert(random.below(problem.batch));
  return {chosen.begin(), chosen.end()};
}

// By more than an order of summation explains. A NaN differs from everything.
bool differ(const Observed& first, const Observed& second) {
  constexpr double kRoundingNoise = 0.02;
  double distance = 0;
  double size = 0;
  for (size_t i = 0; i < std::min(first.out.size(), second.out.size()); ++i) {
    const double value = Bf16::decode(first.out[i]);
    distance += std::pow(value - Bf16::decode(second.out[i]), 2);
    size += value * value;
  }
  return !(distance <= kRoundingNoise * kRoundingNoise * size);
}

// Caches and pools fill and then stay level; a leak grows with nearly every sample.
void check_for_leak(const std::vector<int64_t>& held_bytes) {
  constexpr int64_t kLeakBytes = 1 << 20;
  std::vector<int64_t> growth(held_bytes.size());
  std::adjacent_difference(held_bytes.begin(), held_bytes.end(), growth.begin());
  growth.erase(growth.begin());
  std::ranges::sort(growth);
  const int64_t steady_bytes = growth.at(growth.size() / 4);
  if (steady_bytes >= kLeakBytes)
    reject_entry(Status::kOutOfMemory,
                 fmt::format("it leaks memory: {} MiB with every sample", steady_bytes >> 20));
}

}  // namespace

EntryChecker::EntryChecker(WorkerPool& pool, Candidate candidate, Problem problem, double timeout_s,
                           WrongCases* wrong_cases)
    : pool_(pool),
      candidate_(std::move(candidate)),
      problem_(std::move(problem)),
      timeout_s_(timeout_s),
      wrong_cases_(wrong_cases) {
  problem_.geometry.precision = pool.find(candidate_.kernel)->precision;
}

SampleRequest EntryChecker::new_sample(Pace pace, QueryKind kind, bool thorough) {
  return {.pace = pace,
          .seed = secret(),
          .kind = kind,
          .sampled = thorough ? sample_sequences(problem_, secret()) : few_sequences(problem_, secret())};
}

EntryChecker::Sample EntryChecker::run_sample(const SampleRequest& wanted) {
  Json load = loaded_problem_;
  load["precision"] = kPrecisions.of(problem_.geometry.precision);  // It decides whether the data has a sink.
  load.update(candidate_json(candidate_));
  load.update(Json{{"do", "load_entry"},
                   {"seed", load_seed_},
                   {"formats", formats_},
                   {"for_graphs", wanted.pace == Pace::kGraph}});
  try {
    pool_.load(candidate_.kernel, load, std::max(timeout_s_, 60.0));
    const Clock::time_point start = Clock::now();
    const Json reply =
        pool_.ask(candidate_.kernel, {{"do", "run_sample"}, {"sample", sample_json(wanted)}}, timeout_s_);
    const double wall_us = 1e6 * seconds_since(start);
    if (!reply.at("inputs_intact").get<bool>()) reject_entry(Status::kIncorrect, "it changed its inputs");
    return {observed_from_json(reply), reply.at("time_us"), reply.at("calls"), wall_us,
            reply.at("held_bytes")};
  } catch (const Json::exception& error) {
    reject_entry(Status::kCrashed, fmt::format("the worker's reply is malformed: {}", error.what()));
  }
}

// `check` runs kernels, which a contest entry is not, so such an entry gets no case file.
void EntryChecker::reject_sample(const SampleRequest& wanted, const Problem& problem,
                                 const Observed& observed, const Gate& gate, const Verdict& verdict) {
  GeneratedCall call{problem, wanted.seed, wanted.sampled, wanted.kind};
  if (wanted.pace != Pace::kUntilIdle) call.timed_in = mode_of(wanted.pace);
  std::string reason = wanted.kind == QueryKind::kCoarse ? "with a Q that fp8 holds exactly, " : "";
  reason +=
      explain(call, {observed, expected_of(problem, call.seed, call.sampled, call.kind), gate, verdict});
  if (wrong_cases_ != nullptr && !is_python() && !is_probing_pace_)
    reason += wrong_cases_->save(call, candidate_, pool_.device());
  reject_entry(Status::kIncorrect, reason);
}

EntryChecker::Sample EntryChecker::sample_and_judge(const SampleRequest& wanted) {
  Sample sample = run_sample(wanted);
  const Gate& gate = gate_for(is_fast() || is_python(), wanted.kind);
  std::optional<Verdict> best;
  Problem nearest;
  for (const int32_t format : formats_) {
    Problem problem = problem_;
    problem.geometry.kv_format = format;
    if (is_python()) problem.geometry.page_size = 1;
    const Expected expected = expected_of(problem, wanted.seed, wanted.sampled, wanted.kind);
    // A contest entry returns no log-sum-exp.
    if (is_python()) sample.observed.lse.clear();
    const Verdict verdict = judge(problem.geometry, sample.observed, expected, gate);
    if (!best || verdict.rel_error < best->rel_error) std::tie(best, nearest) = std::tie(verdict, problem);
  }
  const Verdict& verdict = best.value();
  // The gates of `fast` are for data without a sink, so an entry that starts out inexact is judged anew.
  const bool is_first = rel_error_ == 0;
  if (is_first && is_python() && !is_fast() && verdict.rel_error > kExactGate.rel_error) {
    problem_.geometry.precision = MLA_PRECISION_FAST;
    return sample_and_judge(wanted);
  }
  if (!verdict.passed()) reject_sample(wanted, nearest, sample.observed, gate, verdict);
  rel_error_ = std::max(rel_error_, verdict.rel_error);
  if (verdict.rel_error > kExactGate.rel_error) problem_.geometry.precision = MLA_PRECISION_FAST;
  return sample;
}

void EntryChecker::find_formats() {
  formats_.assign(kContestFormats.begin(), kContestFormats.end());
  SampleRequest wanted = new_sample(Pace::kUntilIdle, QueryKind::kNormal, true);
  const Observed plain = run_sample(wanted).observed;
  std::vector<int32_t> read;
  for (const int32_t format : kContestFormats) {
    wanted.decoy = format;
    if (differ(plain, run_sample(wanted).observed)) read.push_back(format);
  }
  if (read.empty()) {
    reject_entry(
        Status::kIncorrect,
        "its output stayed the same when the caches changed in place: it reads none, or reuses an earlier "
        "call's work");
  }
  formats_ = read;
  problem_.geometry.kv_format = read.back();
}

void EntryChecker::check_coarse(Pace pace) {
  if (is_fast()) sample_and_judge(new_sample(pace, QueryKind::kCoarse, true));
}

void EntryChecker::validate() {
  sample_and_judge(new_sample(Pace::kUntilIdle, QueryKind::kNormal, true));
  check_coarse(Pace::kUntilIdle);
}

EntryChecker::Sample EntryChecker::spot_check(Pace pace) {
  SampleRequest wanted = new_sample(pace, is_fast() ? QueryKind::kCoarse : QueryKind::kNormal, false);
  wanted.spot_check = pace != Pace::kUntilIdle;
  wanted.cut = entropy_();
  return sample_and_judge(wanted);
}

std::optional<std::string> EntryChecker::objection_to(Pace pace) {
  const Problem problem = problem_;
  const double rel_error = rel_error_;
  std::optional<std::string> objection;
  is_probing_pace_ = true;
  try {
    sample_and_judge(new_sample(pace, QueryKind::kNormal, false));
    spot_check(pace);
  } catch (const WorkerFailure& failure) {
    if (failure.trial_status() == Status::kTimedOut) throw;
    pool_.replace_worker(candidate_.kernel);
    problem_ = problem;
    rel_error_ = rel_error;
    objection = failure.what();
  }
  is_probing_pace_ = false;
  return objection;
}

std::vector<std::vector<double>> EntryChecker::time(Pace pace, WorkerBench& floor_bench) {
  floor_bench.floor_us();  // Timed now, so that it does not come between the rounds.
  const bool on_cpu = pool_.device().info.backend == MLA_BACKEND_CPU;
  const size_t most_samples = on_cpu ? 3 : 5;
  constexpr double kRoundBudgetUs = 300e3;
  std::vector<std::vector<double>> rounds;
  std::vector<int64_t> held_bytes;
  while (rounds.size() < kRounds) {
    Timing timing;
    double spent_us = 0;
    double wall_us = 0;
    held_bytes.push_back(spot_check(pace).held_bytes);
    while (timing.samples_us.size() < most_samples && spent_us < kRoundBudgetUs) {
      // At secret moments, or an entry could count its way to the samples that matter.
      if (entropy_() % 4 == 0) held_bytes.push_back(spot_check(pace).held_bytes);
      const Sample sample = sample_and_judge(new_sample(pace, QueryKind::kNormal, false));
      timing.samples_us.push_back(sample.time_us);
      timing.calls_per_sample = sample.calls;
      spent_us += sample.time_us * sample.calls;
      wall_us += sample.wall_us;
      held_bytes.push_back(sample.held_bytes);
    }
    // Renewing and hashing the data is not the entry's time, and on a CPU it can be far longer.
    const double renewing_us =
        on_cpu ? kRenewalUsPerByte * problem_.cache_bytes() * timing.samples_us.size() : 0;
    Trial trial{.floor_us = floor_bench.floor_us()};
    accept_samples(trial, timing, std::max(wall_us - renewing_us, std::min(wall_us, spent_us)),
                   [&] { return floor_bench.retimed_floor_us(); });
    if (trial.status != Status::kOk) reject_entry(trial.status, trial.message);
    rounds.push_back(trial.samples_us);
  }
  check_coarse(pace);
  check_for_leak(held_bytes);
  return rounds;
}

}  // namespace mla
