#include "regression/paired.hpp"

#include <algorithm>

#include "harness/worker/interrupt.hpp"
#include "tuning/race.hpp"

namespace mla {
namespace {

constexpr int kFirstLook = 4;

struct PairedSide {
  Build& build;
  Recording recording = build.heading();
  std::vector<double> fastest_us;  // by problem

  bool works(size_t problem) const { return !recording.measurements[problem].candidate.kernel.empty(); }

  // Validates all that the build offers, and settles on the candidate to time. That is `preferred` if it
  // works, since two races on a noisy machine may end differently.
  void enter(const Problem& problem, const Candidate& preferred) {
    const size_t index = recording.measurements.size();
    Measurement& measurement = recording.measurements.emplace_back(Measurement{.problem = problem});
    fastest_us.push_back(INFINITY);
    const CandidateList offered = build.candidate_list(index);
    if (offered.candidates.empty()) {
      measurement.remark = "no kernel computes it";
      for (const auto& [kernel, reason] : offered.refusals)
        measurement.remark += fmt::format("; {} {}", kernel, reason);
    } else if (offered.candidates.size() == 1) {
      measurement.candidate = offered.candidates.front();
      turn(index, {.validate = true, .sampling = {.most = 3, .budget_us = 50e3}});
    } else {
      std::vector<CandidateRecord> records;
      records.reserve(offered.candidates.size());
      for (const Candidate& candidate : offered.candidates) records.push_back({candidate});
      const Race race{RaceRules::for_backend(recording.series.device.info.backend), [](const Trial&) {}};
      if (!fits(index, [&] { race.run(build.bench(index), records); })) return;
      measurement = measurement_of(problem, records);
      fastest_us.back() = measurement.time_us().value_or(INFINITY);
      measurement.rounds.clear();
      if (find_working(records, preferred) != nullptr) measurement.candidate = preferred;
    }
  }

  // Other processes only ever add time, so a turn counts by its fastest sample. A failure ends this side's
  // part in the problem.
  std::optional<double> turn(size_t problem, const Effort& effort) {
    const Candidate& candidate = recording.measurements[problem].candidate;
    Trial trial;
    if (!fits(problem, [&] { trial = build.bench(problem).measure(candidate, effort); })) return std::nullopt;
    if (trial.status != Status::kOk) {
      drop(problem).add_failure(trial);
      return std::nullopt;
    }
    const double time_us = std::ranges::min(trial.samples_us);
    fastest_us[problem] = std::min(fastest_us[problem], time_us);
    return time_us;
  }

 private:
  Measurement& drop(size_t problem) {
    Measurement& measurement = recording.measurements[problem];
    measurement.candidate = {};
    measurement.rounds.clear();
    return measurement;
  }

  template <typename Body>
  bool fits(size_t problem, Body&& body) {
    try {
      body();
      return true;
    } catch (const Error& error) {
      if (error.status() != MLA_ERROR_OUT_OF_MEMORY && error.status() != MLA_ERROR_UNSUPPORTED) throw;
      drop(problem).remark = error.what();
      return false;
    }
  }
};

// A side that still works is timed even if the other has failed, so that the verdict can tell which did.
void play_round(std::array<PairedSide, 2>& sides, size_t problem, int round) {
  std::array<std::vector<double>, 2> times;
  // Turns are short, so that both halves of a pair meet the same machine. The counts follow from the fastest
  // time so far and not from the clock, which would cut short just those turns that were disturbed.
  constexpr double kTurnUs = 15e3;
  const double fastest_us = std::min(sides[0].fastest_us[problem], sides[1].fastest_us[problem]);
  const int samples = static_cast<int>(std::clamp(kTurnUs / fastest_us, 1.0, 6.0));  // in a turn
  const int pairs = fastest_us > kTurnUs ? 4 : 6;  // half of them run in each order
  const Effort effort{.validate = false, .sampling = {.least = samples, .most = samples}};
  for (int pair = 0; pair < pairs; ++pair) {
    for (const int place : {0, 1}) {
      const int side = (round + pair + place) % 2;
      if (!sides.at(side).works(problem)) continue;
      if (const auto time_us = sides.at(side).turn(problem, effort)) times.at(side).push_back(*time_us);
    }
  }
  for (const int side : {0, 1}) {
    if (sides.at(side).works(problem))
      sides.at(side).recording.measurements[problem].rounds.push_back(times.at(side));
  }
}

}  // namespace

Comparison compare_paired(Build& base, Build& fresh, const std::vector<Problem>& problems,
                          const PairedOptions& options) {
  std::array<PairedSide, 2> sides{PairedSide{base}, PairedSide{fresh}};
  std::vector<size_t> open;
  for (const Problem& problem : problems) {
    throw_if_interrupted();
    options.progress("checking " + problem.text(), open.size(), problems.size(), -1);
    sides[0].enter(problem, {});
    sides[1].enter(problem, sides[0].recording.measurements.back().candidate);
    open.push_back(open.size());
  }

  std::vector<int> looks{std::min(kFirstLook, options.most_rounds)};
  while (looks.back() < options.most_rounds) looks.push_back(std::min(2 * looks.back(), options.most_rounds));
  const CompareOptions rules{options.threshold, true, static_cast<int>(looks.size())};
  Comparison comparison;
  double round_s = -1;
  for (int round = 0; const int look : looks) {
    for (; round < look && !open.empty(); ++round) {
      options.progress(fmt::format("round {} of {} problems", round + 1, open.size()), round,
                       options.most_rounds, round_s * (options.most_rounds - round));
      const Clock::time_point start = Clock::now();
      base.restart();
      fresh.restart();
      for (const size_t problem : open) play_round(sides, problem, round);
      round_s = seconds_since(start);
    }
    comparison = compare(sides[0].recording, sides[1].recording, rules);
    open.clear();
    for (size_t problem = 0; problem < problems.size(); ++problem) {
      const ProblemVerdict& verdict = comparison.problems[problem];
      if (verdict.finding == Finding::kInconclusive && verdict.change) open.push_back(problem);
    }
  }
  return comparison;
}

}  // namespace mla
