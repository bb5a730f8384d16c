#include "base/text_table.hpp"
#include "cli/candidate_options.hpp"
#include "cli/commands.hpp"
#include "harness/verify/reference.hpp"
#include "harness/worker/interrupt.hpp"

namespace mla::cli {
namespace {

struct CheckArguments : DeviceArguments {
  std::vector<std::string> cases;
  std::vector<std::string> kernels;
  std::vector<std::string> params;
  std::string timeout = "60s";
  bool exhaustive = false;

  void declare(Options& options) {
    options.add("cases", cases, "safetensors files").required();
    options.add("--timeout", timeout, "The deadline of one candidate").showing_default();
    options.flag("--exhaustive", exhaustive, "Try every kernel's whole space of parameters");
    add_kernel_filter(options, kernels);
    add_params(options, params);
    add_device_options(options, *this);
  }
};

struct CaseResult {
  std::vector<Trial> trials;
  std::vector<std::string> refusals;

  size_t failures() const {
    return std::ranges::count_if(trials, [](const Trial& trial) { return trial.status != Status::kOk; });
  }
  bool passed() const { return !trials.empty() && failures() == 0; }
};

struct Checker {
  WorkerPool& pool;
  std::vector<KernelInfo> kernels;
  ParamValues params;
  bool exhaustive;
  double timeout_s;

  CaseResult try_all(const mla_geometry& geometry, const mla_step& step,
                     const std::function<Trial(const Candidate&)>& run) const {
    CaseResult result;
    for (const KernelInfo& kernel : kernels) {
      if (!kernel.unavailable.empty()) {
        if (kernels.size() == 1) result.refusals.push_back(kernel.name + " " + kernel.unavailable);
        continue;
      }
      const Kernel::Proposal proposal = pool.propose(kernel, geometry, step, params, exhaustive);
      if (proposal.candidates.empty()) result.refusals.push_back(kernel.name + " " + proposal.refusal);
      std::ranges::transform(proposal.candidates, std::back_inserter(result.trials), run);
    }
    return result;
  }

  CaseResult check_file(const std::string& path) const {
    const AnyCase content = read_any_case(path);
    if (const Case* data = std::get_if<Case>(&content)) {
      return try_all(data->geometry, data->step(), [&](const Candidate& candidate) {
        return check_case(pool, path, *data, candidate, timeout_s);
      });
    }
    const auto& call = std::get<GeneratedCall>(content);
    const Expected expected = expected_of(call.problem, call.seed, call.sampled, call.kind);
    return try_all(call.problem.geometry, call.step(), [&](const Candidate& candidate) {
      return check_case(pool, call, expected, candidate, timeout_s);
    });
  }
};

std::string result_text(const std::string& path, const CaseResult& result) {
  if (result.trials.empty()) {
    return printable(
               fmt::format("FAIL  {}: no kernel supports it: {}", path, fmt::join(result.refusals, "; "))) +
           '\n';
  }
  double worst = 0;
  std::string details;
  for (const Trial& trial : result.trials) {
    worst = std::max(worst, trial.rel_error.value_or(0));
    if (trial.status == Status::kOk) continue;
    details += fmt::format("      {}: {}: {}\n", trial.candidate.text(), kStatuses.of(trial.status),
                           printable(trial.message));
  }
  return fmt::format("{}  {}: {} of {} candidates pass, worst error {:.4f}\n{}",
                     result.passed() ? styled(Style::kGood, "ok  ") : styled(Style::kBad, "FAIL"),
                     printable(path), result.trials.size() - result.failures(), result.trials.size(), worst,
                     details);
}

Json result_json(const std::string& path, const CaseResult& result) {
  Json candidates = Json::array();
  for (const Trial& trial : result.trials) {
    candidates.emplace_back(candidate_json(trial.candidate))
        .update(Json{{"status", kStatuses.of(trial.status)},
                     {"rel_error", trial.rel_error ? Json(*trial.rel_error) : Json()},
                     {"message", trial.message}});
  }
  return {
      {"case", path}, {"passed", result.passed()}, {"candidates", candidates}, {"refusals", result.refusals}};
}

ExitCode run_check(const CheckArguments& arguments, const Invocation& invocation) {
  const double timeout_s = seconds_from_text("--timeout", arguments.timeout);
  const ParamValues params = parse_params(arguments.params);
  for (const std::string& path : arguments.cases)
    read_any_case(path);  // A bad file is refused before any work.
  catch_interrupts();
  WorkerPool pool(untimed_pool_options(arguments));
  const Checker checker{pool, named_kernels(pool.kernels(), arguments.kernels, params), params,
                        arguments.exhaustive, timeout_s};
  note("checking on " + pool.device().name);

  bool all_passed = true;
  Json results = Json::array();
  for (const std::string& path : arguments.cases) {
    const CaseResult result = checker.check_file(path);
    all_passed = all_passed && result.passed();
    invocation.json ? results.push_back(result_json(path, result)) : print(result_text(path, result));
  }
  if (invocation.json) print_json(results);
  return all_passed ? kDone : kVerdictFailed;
}

}  // namespace

Command check_command() {
  return {"check", "Run every candidate on case files, against their expected outputs",
          "check call.safetensors", run_check};
}

}  // namespace mla::cli
