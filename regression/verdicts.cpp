#include "regression/verdicts.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <numeric>

#include "harness/timing/statistics.hpp"
#include "spec/problem_names.hpp"
#include "tuning/applied_candidate.hpp"
#include "tuning/candidates.hpp"

namespace mla {
namespace {

// For a whole comparison. A gate runs on every change, and one that cries wolf gets switched off.
constexpr double kFalseAlarmChance = 0.001;
// Of calling a problem the same that moved by the threshold.
constexpr double kFalseSameChance = 0.05;
// A few rounds say little about their own scatter, so the other problems' counts as this many more.
constexpr int kBorrowedDegrees = 4;
// Twice the time is slower whatever the noise. A few disturbed rounds can leave a bound that excuses
// anything.
constexpr double kPlainSlowdown = 1;

// Everything here is in logs of times. The round is the unit, since the samples within one share its luck.
// A fifth of the rounds at each end is trimmed (Yuen's method), so from five rounds on a disturbed one is
// harmless.
struct Summary {
  double mean = 0;
  double squares = 0;  // of deviations, with the trimmed rounds moved in to the nearest that was kept
  int kept;
  double sampling_variance;  // what the samples' scatter alone makes of a round

  explicit Summary(const std::vector<std::vector<double>>& rounds) {
    std::vector<double> values;
    std::vector<double> noises;
    for (const std::vector<double>& samples : rounds) {
      values.push_back(std::log(median(samples)));
      noises.push_back(relative_noise(samples));
    }
    sampling_variance = std::pow(median(noises), 2);
    std::ranges::sort(values);
    const int count = static_cast<int>(values.size());
    const int trimmed = count / 5;
    kept = count - 2 * trimmed;
    mean = std::accumulate(values.begin() + trimmed, values.end() - trimmed, 0.0) / kept;
    std::fill_n(values.begin(), trimmed, double{values[trimmed]});
    std::fill_n(values.rbegin(), trimmed, double{values[count - 1 - trimmed]});
    const double middle = std::accumulate(values.begin(), values.end(), 0.0) / count;
    for (const double value : values) squares += std::pow(value - middle, 2);
  }
};

struct Evidence {
  double effect;
  int degrees;
  double variance;  // of one round
  double weight;    // the effect's variance over that
};

Evidence separate_evidence(const ProblemVerdict& verdict) {
  const Summary before(verdict.before.rounds);
  const Summary after(verdict.after.rounds);
  const int degrees = before.kept + after.kept - 2;
  return {after.mean - before.mean, degrees,
          std::max((before.squares + after.squares) / std::max(degrees, 1),
                   (before.sampling_variance + after.sampling_variance) / 2),
          1.0 / before.kept + 1.0 / after.kept};
}

Evidence paired_evidence(const ProblemVerdict& verdict) {
  std::vector<std::vector<double>> rounds = verdict.after.rounds;
  for (size_t round = 0; round < rounds.size(); ++round) {
    for (size_t pair = 0; pair < rounds[round].size(); ++pair)
      rounds[round][pair] /= verdict.before.rounds.at(round).at(pair);
  }
  const Summary ratios(rounds);
  const int degrees = ratios.kept - 1;
  return {ratios.mean, degrees, std::max(ratios.squares / std::max(degrees, 1), ratios.sampling_variance),
          1.0 / ratios.kept};
}

void check_comparable(const Recording& base, const Recording& fresh) {
  const auto insist = [&](const char* what, const std::string& before, const std::string& after) {
    if (before == after) return;
    reject(
        "times of another {} cannot be compared: {} has {}, and {} has {}; measure the base again like the "
        "new",
        what, base.source, before, fresh.source, after);
  };
  insist("device", base.series.device.fingerprint(), fresh.series.device.fingerprint());
  insist("mode", kModes.of(base.series.mode), kModes.of(fresh.series.mode));
  insist("timing method", fmt::format("version {}", base.method_version),
         fmt::format("version {}", fresh.method_version));
  if (!base.unfinished.empty()) {
    reject("{}: its tune is unfinished, so nothing would guard {}; run it again", base.source,
           problem_list(base.unfinished));
  }
  if (std::ranges::all_of(base.measurements, [](const Measurement& side) { return side.rounds.empty(); })) {
    reject("{}: it has no time to compare with{}", base.source,
           base.measurements.empty() ? "" : fmt::format(" ({})", base.measurements.front().remark));
  }
}

std::vector<ProblemVerdict> line_up(Recording& base, Recording& fresh) {
  std::vector<ProblemVerdict> problems;
  std::map<std::string, size_t> places;
  const auto place_of = [&](const Problem& problem) -> ProblemVerdict& {
    const auto [place, is_new] = places.try_emplace(json_text(problem_json(problem)), problems.size());
    if (is_new) problems.push_back({{.problem = problem}, {.problem = problem, .remark = "it was not run"}});
    return problems[place->second];
  };
  for (const Measurement& side : std::exchange(base.measurements, {})) place_of(side.problem).before = side;
  for (const Measurement& side : std::exchange(fresh.measurements, {})) {
    ProblemVerdict& verdict = place_of(side.problem);
    verdict.after = side;
    if (std::ranges::any_of(side.runs, [&](const auto& run) { return verdict.before.runs.contains(run); })) {
      reject(
          "{} and {} share their measurement of {}, so it could not differ; time the new side with --fresh, "
          "under another label or into another database",
          base.source, fresh.source, problem_title(side.problem));
    }
  }
  return problems;
}

// The floor's kernel is the same on both sides, so what moves it is the machine.
std::optional<double> floor_drift(const std::vector<ProblemVerdict>& problems) {
  std::vector<double> ratios;
  for (const ProblemVerdict& verdict : problems) {
    if (verdict.before.floor_us && verdict.after.floor_us)
      ratios.push_back(*verdict.after.floor_us / *verdict.before.floor_us);
  }
  return ratios.empty() ? std::nullopt : std::optional(median(ratios) - 1);
}

// `drift` and the evidence's variance are what the machine may have added.
void judge_times(ProblemVerdict& verdict, const Evidence& evidence, double chance, double drift,
                 double threshold) {
  const double error = std::sqrt(evidence.variance * evidence.weight);
  const double drift_alongside = drift * evidence.effect > 0 ? std::abs(drift) : 0;
  const double noise = student_bound(chance, evidence.degrees) * error + drift_alongside;
  const double least = std::log1p(threshold);
  const double size = std::abs(evidence.effect);
  constexpr double kMostStated = 100;  // Two rounds can leave any doubt, and it must stay a finite number.
  verdict.noise = std::min(std::expm1(noise), kMostStated);
  verdict.threshold = std::max(*verdict.noise, threshold);
  if (size > std::max(noise, least)) {
    verdict.finding = evidence.effect > 0 ? Finding::kSlower : Finding::kFaster;
  } else if (size + student_bound(kFalseSameChance, evidence.degrees) * error <= least) {
    verdict.finding = Finding::kSame;
  }
}

void judge_all_times(Comparison& comparison) {
  const CompareOptions& options = comparison.options;
  std::vector<std::pair<ProblemVerdict*, Evidence>> tests;
  std::vector<double> variances;
  int all_degrees = 0;
  for (ProblemVerdict& verdict : comparison.problems) {
    if (verdict.before.rounds.empty() || verdict.after.rounds.empty()) continue;
    const Evidence evidence = options.paired ? paired_evidence(verdict) : separate_evidence(verdict);
    verdict.change = std::expm1(evidence.effect);
    if (evidence.degrees < 1) {
      verdict.remark = "one round a side says nothing about the noise";
      continue;
    }
    const auto ran = [&](const Measurement& side) {
      return apply_candidate(side.candidate, side.problem, comparison.fresh.series.device.info).text();
    };
    if (const std::string was = ran(verdict.before), now = ran(verdict.after); was != now)
      verdict.remark = fmt::format("was {}; now {}", was, now);
    tests.emplace_back(&verdict, evidence);
    variances.push_back(evidence.variance);
    all_degrees += evidence.degrees;
  }
  if (tests.empty()) return;

  const double usual_variance = median(variances);
  const double chance = kFalseAlarmChance / static_cast<double>(tests.size()) / options.looks;  // Bonferroni
  for (auto& [verdict, evidence] : tests) {
    const int borrowed = std::min(all_degrees - evidence.degrees, kBorrowedDegrees);
    const double blend =
        (evidence.degrees * evidence.variance + borrowed * usual_variance) / (evidence.degrees + borrowed);
    evidence.variance = std::max(evidence.variance, blend);  // Quiet neighbours make no problem quieter.
    evidence.degrees += borrowed;
    judge_times(*verdict, evidence, chance, std::log1p(comparison.drift.value_or(0)), options.threshold);
  }
}

void judge_plain_slowdown(ProblemVerdict& verdict, double threshold) {
  const double limit = std::max(kPlainSlowdown, threshold);
  if (verdict.finding != Finding::kInconclusive || verdict.change.value_or(0) <= limit) return;
  verdict.finding = Finding::kSlower;
  verdict.threshold = limit;
}

// What times cannot say, and what outweighs them.
void judge_failures(ProblemVerdict& verdict) {
  const bool had_time = !verdict.before.rounds.empty();
  if (verdict.after.rounds.empty()) {
    verdict.finding = had_time ? Finding::kMissing : Finding::kInconclusive;
    verdict.remark = (had_time ? "" : "neither side has a time: ") + verdict.after.remark;
  } else if (!had_time) {
    verdict.finding = Finding::kNew;
  }
  for (const auto& [candidate, fault] : verdict.after.faults) {
    if (verdict.before.faults.contains(candidate)) continue;
    verdict.finding = Finding::kIncorrect;
    verdict.remark = fmt::format("{} {}", candidate, fault);
    break;
  }
}

}  // namespace

double student_bound(double chance, int degrees) {
  return quantile(complement(boost::math::students_t(degrees), chance));
}

bool fails_gate(Finding finding) {
  return finding == Finding::kSlower || finding == Finding::kMissing || finding == Finding::kIncorrect;
}

size_t Comparison::widened() const {
  return std::ranges::count_if(problems,
                               [&](const auto& verdict) { return verdict.noise > options.threshold; });
}

std::optional<double> Comparison::geomean_change() const {
  std::vector<double> ratios;
  for (const ProblemVerdict& verdict : problems) {
    if (verdict.change) ratios.push_back(1 + *verdict.change);
  }
  return ratios.empty() ? std::nullopt : std::optional(geomean(ratios) - 1);
}

bool Comparison::passed() const {
  return !failed() && (options.accept_inconclusive || count(Finding::kInconclusive) == 0);
}

Comparison compare(Recording base, Recording fresh, const CompareOptions& options) {
  check_comparable(base, fresh);
  Comparison comparison{std::move(base), std::move(fresh), options};
  comparison.problems = line_up(comparison.base, comparison.fresh);
  if (!options.paired) comparison.drift = floor_drift(comparison.problems);
  judge_all_times(comparison);
  for (ProblemVerdict& verdict : comparison.problems) {
    judge_plain_slowdown(verdict, options.threshold);
    judge_failures(verdict);
  }
  return comparison;
}

}  // namespace mla
