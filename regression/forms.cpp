#include "regression/forms.hpp"

#include "base/escapes.hpp"
#include "base/text_table.hpp"
#include "spec/problem_names.hpp"

namespace mla {
namespace {

std::string percent(std::optional<double> share) {
  return share ? fmt::format("{:.1f}%", 100 * *share) : "-";
}

std::string change_text(std::optional<double> change) {
  return change ? fmt::format("{:+.1f}%", 100 * *change) : "-";
}

std::string time_text(const Measurement& side) {
  return side.time_us() ? fmt::format("{:.2f}", *side.time_us()) : "-";
}

Json optional_json(std::optional<double> value, double scale = 1) {
  return value ? Json(*value * scale) : Json();
}

std::string side_text(const Recording& side) {
  return side.source + (side.series.label.empty() ? "" : ", label " + side.series.label);
}

std::vector<std::string> opening_lines(const Comparison& comparison) {
  const Series& series = comparison.fresh.series;
  std::vector<std::string> lines{
      "Base: " + side_text(comparison.base), "New: " + side_text(comparison.fresh),
      fmt::format("On: {} ({}), mode {}, {}", series.device.name, kBackends.of(series.device.info.backend),
                  kModes.of(series.mode), comparison.options.paired ? "paired" : "separate runs")};
  if (const std::string& driver = comparison.base.series.device.driver; driver != series.device.driver)
    lines.push_back(fmt::format("The driver went from {} to {}.", driver, series.device.driver));
  return lines;
}

std::string outcome_text(const Comparison& comparison) {
  std::vector<std::string> counts;
  for (const std::string_view name : kFindings.names) {
    if (const size_t count = comparison.count(kFindings.parse(name)); count > 0)
      counts.push_back(fmt::format("{} {}", count, name));
  }
  const std::optional<double> change = comparison.geomean_change();
  return fmt::format("{}: {}{}",
                     comparison.passed()   ? "Passed"
                     : comparison.failed() ? "Failed"
                                           : "Undecided",
                     fmt::join(counts, ", "), change ? "; geomean " + change_text(change) : "");
}

// Empty where the machine was quiet enough for the threshold.
std::string noise_text(const Comparison& comparison) {
  if (comparison.widened() == 0) return {};
  double widest = 0;
  for (const ProblemVerdict& verdict : comparison.problems)
    widest = std::max(widest, verdict.noise.value_or(0));
  return fmt::format(
      "Noise widened the threshold from {} to as much as {} on {} of {} problems.{} {}",
      percent(comparison.options.threshold), percent(widest), comparison.widened(),
      comparison.problems.size(),
      comparison.drift
          ? fmt::format(" The floor moved by {} between the runs.", change_text(comparison.drift))
          : "",
      comparison.options.paired ? "More --rounds would narrow it." : "Use --paired on a noisy machine.");
}

std::vector<std::string> cells_of(const ProblemVerdict& verdict) {
  return {problem_title(verdict.after.problem),
          time_text(verdict.before),
          time_text(verdict.after),
          change_text(verdict.change),
          percent(verdict.threshold),
          kFindings.of(verdict.finding),
          plain_line(verdict.remark)};
}

Style finding_style(Finding finding) {
  if (fails_gate(finding)) return Style::kBad;
  if (finding == Finding::kInconclusive) return Style::kWarning;
  return finding == Finding::kFaster ? Style::kGood : Style::kPlain;
}

Json heading_json(const Recording& side) {
  return {{"source", side.source},
          {"label", side.series.label},
          {"driver", side.series.device.driver},
          {"measured_at", side.measured_at}};
}

Json side_json(const Measurement& side) {
  if (side.rounds.empty()) return {};
  Json object = candidate_json(side.candidate);
  object.update(Json{
      {"time_us", *side.time_us()}, {"floor_us", optional_json(side.floor_us)}, {"rounds_us", side.rounds}});
  return object;
}

// `undecided` is the element for an inconclusive problem.
std::string test_case(const ProblemVerdict& verdict, const char* undecided) {
  std::string account = kFindings.of(verdict.finding);
  if (verdict.change) {
    account += fmt::format(": {} us to {} us, {} against a threshold of {}", time_text(verdict.before),
                           time_text(verdict.after), change_text(verdict.change), percent(verdict.threshold));
  }
  if (!verdict.remark.empty()) account += "; " + verdict.remark;
  account = xml_text(account);
  const std::string body =
      fails_gate(verdict.finding) ? fmt::format(R"(<failure type="{0}" message="{1}">{1}</failure>)",
                                                kFindings.of(verdict.finding), account)
      : verdict.finding == Finding::kInconclusive ? fmt::format(R"(<{} message="{}"/>)", undecided, account)
                                                  : fmt::format("<system-out>{}</system-out>", account);
  return fmt::format(
      "    <testcase classname=\"mla-tune.compare\" name=\"{}\" time=\"{:.9f}\">{}</testcase>\n",
      xml_text(problem_path(verdict.after.problem)), verdict.after.time_us().value_or(0) / 1e6, body);
}

}  // namespace

std::string comparison_table(const Comparison& comparison, size_t columns) {
  constexpr size_t kVerdictColumn = 5;
  std::string text;
  for (const std::string& line : opening_lines(comparison)) text += plain_line(line) + '\n';
  TextTable rows({"problem", ">base us", ">new us", ">change", ">threshold", "verdict"});
  for (const ProblemVerdict& verdict : comparison.problems) {
    rows.add(cells_of(verdict), {{kVerdictColumn, finding_style(verdict.finding)}});
    rows.add_remark(plain_line(verdict.remark));
  }
  const std::string noise = noise_text(comparison);
  const Style style = comparison.passed()   ? Style::kGood
                      : comparison.failed() ? Style::kBad
                                            : Style::kWarning;
  return fmt::format("{}\n{}\n{}{}\n", text, rows.text(columns), noise.empty() ? "" : noise + '\n',
                     styled(style, outcome_text(comparison)));
}

std::string comparison_markdown(const Comparison& comparison) {
  std::string text = fmt::format("### {}\n\n", outcome_text(comparison));
  for (const std::string& line : opening_lines(comparison))
    text += fmt::format("- {}\n", markdown_text(line));
  text += "\n| Problem | Base us | New us | Change | Threshold | Verdict | Note |\n";
  text += "|---|--:|--:|--:|--:|---|---|\n";
  for (const bool failing : {true, false}) {
    for (const ProblemVerdict& verdict : comparison.problems) {
      if (fails_gate(verdict.finding) != failing) continue;
      std::vector<std::string> cells = cells_of(verdict);
      std::ranges::transform(cells, cells.begin(), markdown_text);
      if (failing) cells.at(5) = fmt::format("**{}**", cells.at(5));
      text += fmt::format("| {} |\n", fmt::join(cells, " | "));
    }
  }
  const std::string noise = noise_text(comparison);
  return noise.empty() ? text : fmt::format("{}\n{}\n", text, noise);
}

Json comparison_json(const Comparison& comparison) {
  Json counts = Json::object();
  for (const std::string_view name : kFindings.names)
    counts[std::string(name)] = comparison.count(kFindings.parse(name));
  Json problems = Json::array();
  for (const ProblemVerdict& verdict : comparison.problems) {
    problems.emplace_back(problem_json(verdict.after.problem, Detail::kAll))
        .update(Json{{"verdict", kFindings.of(verdict.finding)},
                     {"change_percent", optional_json(verdict.change, 100)},
                     {"noise_percent", optional_json(verdict.noise, 100)},
                     {"threshold_percent", optional_json(verdict.threshold, 100)},
                     {"note", verdict.remark},
                     {"base", side_json(verdict.before)},
                     {"new", side_json(verdict.after)}});
  }
  return {{"passed", comparison.passed()},
          {"base", heading_json(comparison.base)},
          {"new", heading_json(comparison.fresh)},
          {"device", device_json(comparison.fresh.series.device)},
          {"mode", kModes.of(comparison.fresh.series.mode)},
          {"paired", comparison.options.paired},
          {"threshold_percent", shortest_double(static_cast<float>(100 * comparison.options.threshold))},
          {"widened", comparison.widened()},
          {"floor_drift_percent", optional_json(comparison.drift, 100)},
          {"geomean_change_percent", optional_json(comparison.geomean_change(), 100)},
          {"counts", counts},
          {"problems", problems}};
}

std::string comparison_junit(const Comparison& comparison) {
  const bool accepted = comparison.options.accept_inconclusive;
  const size_t inconclusive = comparison.count(Finding::kInconclusive);
  const std::string totals = fmt::format(
      R"(name="mla-tune compare" tests="{}" failures="{}" errors="{}")", comparison.problems.size(),
      std::ranges::count_if(comparison.problems, fails_gate, &ProblemVerdict::finding),
      accepted ? 0 : inconclusive);
  std::string cases;
  for (const ProblemVerdict& verdict : comparison.problems)
    cases += test_case(verdict, accepted ? "skipped" : "error");
  return fmt::format(
      R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites {0}>
  <testsuite {0} skipped="{1}">
{2}    <system-out>{3}</system-out>
  </testsuite>
</testsuites>
)",
      totals, accepted ? inconclusive : 0, cases,
      xml_text(fmt::format("{}. {}", fmt::join(opening_lines(comparison), ". "), noise_text(comparison))));
}

}  // namespace mla
