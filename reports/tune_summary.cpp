#include "reports/tune_summary.hpp"

#include <sstream>

#include "base/text_table.hpp"
#include "harness/timing/statistics.hpp"
#include "reports/gain_style.hpp"
#include "reports/kernel_comparison.hpp"
#include "reports/route_quality.hpp"
#include "tuning/applied_candidate.hpp"

namespace mla {
namespace {

constexpr Names<Outcome::Kind, 4> kKinds{"outcome",
                                         {"ok", "too_large", "out_of_budget", "no_working_kernel"}};

// The routed candidate of a problem that has times.
struct Winner {
  const CandidateRecord& record;
  double time_us = record.time_us();
  double floor_us = record.trials.back().floor_us.value_or(0);
  double format_loss = record.trials.back().format_loss.value_or(0);
  double gigabytes_per_s;
  std::optional<double> gain;  // over the hybrid rule

  explicit Winner(const Outcome& outcome)
      : record(outcome.routed),
        gigabytes_per_s(static_cast<double>(outcome.task.problem.bytes()) / time_us / 1e3) {
    if (const auto hybrid_us = outcome.rule_time_us(Rule::kHybrid)) gain = *hybrid_us / time_us;
  }
};

// The best of a run that was narrowed to other candidates than the routed one, or null.
const CandidateRecord* best_aside(const Outcome& outcome) {
  return find_working(outcome.records, outcome.routed.candidate) == nullptr ? best_of(outcome.records)
                                                                            : nullptr;
}

std::string asides_text(const std::vector<Outcome>& outcomes, const mla_device_info& device) {
  TextTable rows({"problem", ">time us", "candidate"});
  bool any = false;
  for (const Outcome& outcome : outcomes) {
    const CandidateRecord* best = best_aside(outcome);
    if (best == nullptr) continue;
    const Problem& problem = outcome.task.problem;
    rows.add({problem.text(), fmt::format("{:.1f}", best->time_us()),
              apply_candidate(best->candidate, problem, device).text()});
    any = true;
  }
  return any ? "\nNot routed: the best of this run, where the label has another winner\n" + rows.text() : "";
}

// `name` gives what stands for a winner in its row.
TextTable winners_table(const std::vector<const Outcome*>& outcomes, const mla_device_info& device,
                        const std::function<std::string(const Candidate&)>& name) {
  constexpr size_t kGainColumn = 6;
  TextTable rows(
      {"shape", ">time us", ">floor us", ">of floor", ">GB/s", ">error", ">vs hybrid", ">splits", "winner"});
  std::vector<double> times;
  std::vector<double> floors;
  std::vector<double> gains;
  const auto share = [](double floor_us, double time_us) {
    return fmt::format("{:.0f}%", 100 * floor_us / time_us);
  };
  for (const Outcome* outcome : outcomes) {
    const Problem& problem = outcome->task.problem;
    const AppliedCandidate ran = apply_candidate(outcome->routed.candidate, problem, device);
    if (!has_times(*outcome)) {
      rows.add({problem.shape_text(), "-", "-", "-", "-", "-", "-", ran.splits_text(), name(ran.settings)});
      continue;
    }
    const Winner winner(*outcome);
    rows.add(
        {problem.shape_text(), fmt::format("{:.1f}", winner.time_us), fmt::format("{:.1f}", winner.floor_us),
         share(winner.floor_us, winner.time_us), fmt::format("{:.1f}", winner.gigabytes_per_s),
         fmt::format("{:.4f}", winner.record.rel_error()),
         winner.gain ? fmt::format("{:.2f}x", *winner.gain) : "-", ran.splits_text(), name(ran.settings)},
        {{kGainColumn, gain_style(winner.gain.value_or(1))}});
    times.push_back(winner.time_us);
    floors.push_back(winner.floor_us);
    if (winner.gain) gains.push_back(*winner.gain);
  }
  if (times.empty()) return rows;
  rows.add({"geomean", fmt::format("{:.1f}", geomean(times)), fmt::format("{:.1f}", geomean(floors)),
            share(geomean(floors), geomean(times)), "", "",
            gains.empty() ? "-" : fmt::format("{:.2f}x", geomean(gains))},
           {{kGainColumn, gain_style(gains.empty() ? 1 : geomean(gains))}});
  return rows;
}

// A GPU kernel has more parameters than fit beside the figures, so they go into footnotes.
std::string winners_with_footnotes(const std::vector<const Outcome*>& outcomes,
                                   const mla_device_info& device) {
  std::map<Candidate, size_t> numbers;
  std::string footnotes;
  const TextTable rows = winners_table(outcomes, device, [&](const Candidate& winner) {
    if (winner.params.empty()) return winner.kernel;
    const auto [known, is_new] = numbers.try_emplace(winner, numbers.size() + 1);
    if (is_new) footnotes += fmt::format("[{}] {}\n", known->second, printable(winner.text()));
    return fmt::format("{} [{}]", winner.kernel, known->second);
  });
  return rows.text() + footnotes;
}

std::string winners_text(const std::vector<const Outcome*>& outcomes, const mla_device_info& device) {
  std::vector<double> losses;
  for (const Outcome* outcome : outcomes) {
    if (has_times(*outcome)) losses.push_back(Winner(*outcome).format_loss);
  }
  const double loss = losses.empty() ? 0 : median(losses);
  const TextTable rows = winners_table(outcomes, device, &Candidate::text);
  return fmt::format("\n{}{}\n{}",
                     styled(Style::kHeading, geometry_text(outcomes.front()->task.problem.geometry)),
                     loss > 0 ? fmt::format(" (the format itself is {:.4f} from bf16)", loss) : "",
                     rows.fits() ? rows.text() : winners_with_footnotes(outcomes, device));
}

// What a smaller format gains against bf16 on the shapes that both ran, beside what it loses.
std::string formats_text(const TuneResult& result) {
  std::map<std::string, double> bf16_times;
  const auto twin_key = [](Problem problem) {
    problem.geometry.kv_format = MLA_KV_BF16;
    problem.geometry.q_dtype = MLA_DTYPE_BF16;
    problem.geometry.precision = MLA_PRECISION_EXACT;
    return json_text(problem_json(problem));
  };
  std::map<std::string, std::pair<std::vector<double>, std::vector<double>>> trades;
  for (const bool is_bf16 : {true, false}) {
    for (const Outcome& outcome : result.outcomes) {
      const Problem& problem = outcome.task.problem;
      if (!has_times(outcome) || is_bf16 != (problem.geometry.kv_format == MLA_KV_BF16)) continue;
      const Winner winner(outcome);
      if (is_bf16) bf16_times[twin_key(problem)] = winner.time_us;
      if (is_bf16 || !bf16_times.contains(twin_key(problem))) continue;
      auto& [gains, losses] = trades[kKvFormats.of(problem.geometry.kv_format)];
      gains.push_back(bf16_times.at(twin_key(problem)) / winner.time_us);
      losses.push_back(winner.format_loss);
    }
  }
  TextTable rows({"format", ">shapes", ">speed against bf16", ">error against bf16"});
  for (const auto& [format, trade] : trades) {
    rows.add({format, std::to_string(trade.first.size()), fmt::format("{:.2f}x", geomean(trade.first)),
              fmt::format("{:.4f}", median(trade.second))});
  }
  return trades.empty() ? "" : "\n" + rows.text();
}

// A failure that repeats is told once. A kernel that declines a shape is no trouble.
std::string troubles_text(const std::vector<const Outcome*>& outcomes) {
  struct Failure {
    const Trial* trial;
    const Problem* problem;
    size_t repeats = 0;
  };
  std::vector<Failure> failures;
  std::string text;
  size_t out_of_budget = 0;
  for (const Outcome* outcome : outcomes) {
    const Problem& problem = outcome->task.problem;
    const bool is_draw = outcome->purpose == Purpose::kDraw && problem.kv_capacity == 0;
    if (outcome->kind == Outcome::Kind::kOutOfBudget && !is_draw) ++out_of_budget;
    if (outcome->kind == Outcome::Kind::kTooLarge && !is_draw)
      text +=
          fmt::format("{} {}: {}\n", styled(Style::kWarning, "skipped, too large for the device's memory:"),
                      problem.text(), outcome->remark);
    if (outcome->lacks_kernel())
      text += fmt::format("{} {}: {}\n", styled(Style::kBad, "no working kernel:"), problem.text(),
                          printable(outcome->remark));
    for (const CandidateRecord& record : outcome->records) {
      const Trial* trial = record.failure();
      if (trial == nullptr || trial->status == Status::kUnsupported) continue;
      const auto same = std::ranges::find_if(failures, [&](const Failure& failure) {
        return failure.trial->candidate.kernel == trial->candidate.kernel &&
               failure.trial->message == trial->message;
      });
      same == failures.end() ? failures.push_back({trial, &problem}) : static_cast<void>(++same->repeats);
    }
  }
  for (const auto& [trial, problem, repeats] : failures) {
    text += fmt::format("{}: {} on {}: ", styled(Style::kBad, kStatuses.of(trial->status)),
                        trial->candidate.text(), problem->text());
    std::istringstream lines(trial->message);  // A traceback has many.
    const char* indent = "";
    for (std::string line; std::getline(lines, line); indent = "\n    ") text += indent + printable(line);
    text += repeats > 0 ? fmt::format("\n    and so in {} more trials\n", repeats) : "\n";
  }
  if (out_of_budget > 0)
    text +=
        styled(Style::kWarning, fmt::format("the budget ran out before {} problems", out_of_budget)) + '\n';
  return text.empty() ? "" : "\n" + text;
}

// Those that are routed nowhere, by kernel.
std::map<std::string, std::string> wrong_builds_of(const TuneResult& result) {
  std::map<std::string, std::string> wrong;
  for (const Outcome* outcome : result.all_outcomes()) {
    for (const CandidateRecord& record : outcome->records) {
      if (!record.wrong_build.empty()) wrong.emplace(record.candidate.kernel, record.wrong_build);
    }
  }
  return wrong;
}

std::string wrong_builds_text(const TuneResult& result) {
  std::string text;
  for (const auto& [kernel, where] : wrong_builds_of(result))
    text += styled(Style::kBad,
                   fmt::format("this build of {} is routed nowhere, since it was wrong {}", kernel, where)) +
            '\n';
  return text.empty() ? "" : "\n" + text;
}

std::string noise_warning(const TuneResult& result) {
  constexpr double kDoubtfulNoise = 0.05;
  const auto doubtful = std::ranges::count_if(result.outcomes, [&](const Outcome& outcome) {
    return has_times(outcome) && outcome.routed.noise() > kDoubtfulNoise;
  });
  if (doubtful == 0) return "";
  const std::string doubt = fmt::format("{} of {} times are uncertain by more than {:.0f}%", doubtful,
                                        result.outcomes.size(), 100 * kDoubtfulNoise);
  return fmt::format("\n{}; if the device was shared, tune again with --fresh\n",
                     styled(Style::kWarning, doubt));
}

Json outcome_json(const Outcome& outcome) {
  Json object = problem_json(outcome.task.problem, Detail::kAll);
  object["status"] = kKinds.of(outcome.kind);
  if (outcome.kind == Outcome::Kind::kMeasured) {
    object.update(candidate_json(outcome.routed.candidate));
  } else {
    object["reason"] = outcome.remark;
  }
  if (const CandidateRecord* best = best_aside(outcome))
    (object["best_tried"] = candidate_json(best->candidate))["median_us"] = best->time_us();
  if (has_times(outcome)) {
    const Winner winner(outcome);
    object.update(Json{{"median_us", winner.time_us},
                       {"noise", winner.record.noise()},
                       {"floor_us", winner.floor_us},
                       {"gb_per_s", winner.gigabytes_per_s},
                       {"rel_error", winner.record.rel_error()},
                       {"format_loss", winner.format_loss},
                       {"gain_over_hybrid", winner.gain ? Json(*winner.gain) : Json()}});
  }
  Json& failures = object["failures"] = Json::array();
  for (const CandidateRecord& record : outcome.records) {
    if (record.failure() == nullptr) continue;
    Json& failure = failures.emplace_back(candidate_json(record.candidate));
    failure.update(
        Json{{"status", kStatuses.of(record.failure()->status)}, {"message", record.failure()->message}});
  }
  return object;
}

}  // namespace

bool has_times(const Outcome& outcome) {
  return outcome.kind == Outcome::Kind::kMeasured && outcome.routed.is_finalist();
}

std::string tune_summary_text(const TuneResult& result) {
  const TableOrigin& origin = result.table.origin();
  std::string text =
      printable(fmt::format("{} ({}), mode {}, label {}", origin.device.name,
                            kBackends.of(origin.device.info.backend), kModes.of(origin.mode), origin.label)) +
      '\n';
  std::vector<std::vector<const Outcome*>> groups;
  std::map<GeometryKey, size_t> places;
  for (const Outcome& outcome : result.outcomes) {
    if (outcome.kind != Outcome::Kind::kMeasured) continue;
    const auto [place, is_new] = places.try_emplace(sort_key(outcome.task.problem.geometry), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(&outcome);
  }
  for (const auto& group : groups)
    text += winners_text(group, origin.device.info) + kernels_text(group, result.inexact);
  return text + formats_text(result) + asides_text(result.outcomes, origin.device.info) +
         any_length_text(result) + regrets_text(result.regrets) + noise_warning(result) +
         troubles_text(result.all_outcomes()) + wrong_builds_text(result);
}

Json tune_summary_json(const TuneResult& result) {
  const TableOrigin& origin = result.table.origin();
  Json summary{{"label", origin.label},          {"device", device_json(origin.device)},
               {"mode", kModes.of(origin.mode)}, {"passed", result.passed()},
               {"problems", Json::array()},      {"holdout", Json::array()},
               {"regret", Json::array()},        {"wrong_builds", wrong_builds_of(result)}};
  for (const Outcome& outcome : result.outcomes)
    summary["problems"].emplace_back(outcome_json(outcome))["kernels"] =
        kernels_json(outcome, result.inexact);
  for (const HeldOut& load : result.held_out)
    summary["holdout"].emplace_back(outcome_json(load)).update(held_out_json(load));
  summary["regret"] = regrets_json(result.regrets);
  summary["any_length"] = any_length_json(result);
  return summary;
}

}  // namespace mla
