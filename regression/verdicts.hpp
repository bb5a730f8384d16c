// The gate's logic: two recordings in, a verdict for each problem out. docs/regression.md explains it.
#pragma once

#include "regression/recording.hpp"

namespace mla {

enum class Finding : uint8_t { kFaster, kSame, kSlower, kInconclusive, kMissing, kIncorrect, kNew };
inline constexpr Names<Finding, 7> kFindings{
    "verdict", {"faster", "same", "slower", "inconclusive", "missing", "incorrect", "new"}};

bool fails_gate(Finding finding);

// The value that Student's t exceeds with this chance.
double student_bound(double chance, int degrees);

struct CompareOptions {
  double threshold = 0.03;  // the least change that counts
  // Sample j of round i was timed back to back on both sides, so their ratio is free of what the machine did.
  bool paired = false;
  int looks = 1;  // how often the same data, grown, may be judged
  bool accept_inconclusive = false;
};

// Changes, noise and thresholds are relative: 0.05 is 5% more time.
struct ProblemVerdict {
  Measurement before;  // empty but for the problem where that side lacks it
  Measurement after;
  Finding finding = Finding::kInconclusive;
  std::optional<double> change;
  std::optional<double> noise;      // the largest change that chance explains
  std::optional<double> threshold;  // the larger of that and the one asked for
  std::string remark;
};

struct Comparison {
  Recording base;  // their measurements are in `problems`
  Recording fresh;
  CompareOptions options;
  std::optional<double> drift;  // of the floor, and so of the machine, between two separate runs
  std::vector<ProblemVerdict> problems;

  size_t count(Finding finding) const {
    return std::ranges::count(problems, finding, &ProblemVerdict::finding);
  }
  size_t widened() const;  // how many thresholds noise has raised
  std::optional<double> geomean_change() const;
  bool failed() const { return std::ranges::any_of(problems, fails_gate, &ProblemVerdict::finding); }
  bool passed() const;  // Neither holds where something is inconclusive, unless that is accepted.
};

// Rejects sides of different devices, modes or methods, sides that share a measurement, and a base that is
// unfinished or has no times.
Comparison compare(Recording base, Recording fresh, const CompareOptions& options);

}  // namespace mla
