#include "base/terminal.hpp"
#include "cli/candidate_options.hpp"
#include "cli/commands.hpp"
#include "cli/local_table.hpp"
#include "cli/ncu.hpp"
#include "cli/programs.hpp"
#include "dispatch/router.hpp"
#include "harness/worker/interrupt.hpp"
#include "harness/worker/profiling.hpp"
#include "tuning/applied_candidate.hpp"

namespace mla::cli {
namespace {

struct ProfileArguments : DeviceArguments {
  SuiteArguments suite;
  std::string kernel;
  std::vector<std::string> params;
  std::string database = kDefaultDatabase;
  std::string label;
  std::string table;
  std::string timeout;
  int calls = 1;
  bool run_only = false;
  std::string ncu;
  std::string out;
  std::vector<std::string> ncu_flags;

  void declare(Options& options) {
    add_suite_options(options, suite);
    options.add("--kernel", kernel,
                "A name, family or glob; by default the routed kernel, or libmla's default");
    add_params(options, params);
    add_device_options(options, *this);
    options.add("--db", database, "Take the routes for this device from here").showing_default();
    options.add("--label", label, "Take this label's routes");
    options.add("--table", table, "A JSON table to use instead of the database");
    options.add_number("--calls", calls, 1, 1e6, "How many calls the profiler sees");
    options.add("--timeout", timeout, "The deadline of each step; by default the profiled calls have none");
    options.flag("--run-only", run_only, "Only make the calls, under a profiler of your own");
    options.add("--ncu", ncu, "The ncu to drive; by default that in PATH, on a CUDA device");
    options.add("--out", out, "Have ncu collect its full set, and write this report");
    options.add("--ncu-flag", ncu_flags, "For ncu, as in --ncu-flag=--set=roofline; may be repeated");
  }

  bool asks_for_ncu() const { return !ncu.empty() || !out.empty() || !ncu_flags.empty(); }
};

// The command line for the process that ncu starts.
std::vector<std::string> run_only_words(const std::vector<std::string>& given) {
  std::vector<std::string> words;
  for (size_t next = 0; next < given.size(); ++next) {
    const std::string name = given[next].substr(0, given[next].find('='));
    if (name != "--ncu" && name != "--out" && name != "--ncu-flag") {
      if (name != "--json") words.push_back(given[next]);
    } else if (name == given[next]) {
      ++next;
    }
  }
  words.emplace_back("--run-only");
  return words;
}

Problem only_problem(const Suite& suite) {
  if (suite.tasks.size() == 1) return suite.tasks.front().problem;
  reject(
      "profile takes one shape, and these are {}, from {} to {}; narrow them with --batch, --kv-len, "
      "--kv-format and the like, or give those alone",
      suite.tasks.size(), suite.tasks.front().problem.text(), suite.tasks.back().problem.text());
}

struct Profiled {
  Problem problem;
  Candidate candidate;
  std::string origin;  // routed, default or given
};

// A table may name kernels that only a worker knows.
Profiled usual_candidate(const ProfileArguments& arguments, const WorkerPool& pool, const Problem& problem) {
  auto table = given_table(arguments.table);
  if (!table) table = local_table(arguments.database, arguments.label, pool.device());
  if (!table) table = shipped_table_for(pool.device());
  if (table && table->origin().device.stands_for(pool.device())) {
    if (const Route* route = table->find(problem.geometry, problem.step()).route)
      return {problem, route->candidate, "routed"};
  } else if (table) {
    reject("{}: it was measured on {}; use a table of this device", arguments.table,
           table->origin().device.name);
  }
  if (!arguments.kernel.empty()) return {problem, {}, ""};
  const Router router(pool.device(), problem.geometry, {});
  return {problem, *router.choose(problem.step()).candidate, "default"};
}

// Parameters that are not given stay the route's if it has that kernel, and are otherwise its likeliest.
Profiled choose_candidate(const ProfileArguments& arguments, WorkerPool& pool, const Problem& problem) {
  const ParamValues given = parse_params(arguments.params);
  for (const KernelInfo& kernel : pool.kernels()) {
    if (const WorkerFailure* failure = pool.load_failure(kernel.name))
      reject("{}: {}", kernel.name, failure->what());
  }
  const Profiled usual = usual_candidate(arguments, pool, problem);
  if (arguments.kernel.empty() && pool.find(usual.candidate.kernel) == nullptr)
    reject("this shape is routed to {}; give its --plugin or --peers, or another --kernel",
           usual.candidate.kernel);
  const std::string& pattern = arguments.kernel.empty() ? usual.candidate.kernel : arguments.kernel;
  std::vector<KernelInfo> kernels = named_kernels(pool.kernels(), {pattern}, given);
  for (const std::string& preferred : {usual.candidate.kernel, pattern})
    std::ranges::stable_partition(kernels,
                                  [&](const KernelInfo& kernel) { return kernel.name == preferred; });

  std::vector<std::string> refusals;
  for (const KernelInfo& kernel : kernels) {
    Problem its_problem = problem;
    if (kernel.name == pattern)
      its_problem.geometry.precision = std::max<int32_t>(problem.geometry.precision, kernel.precision);
    ParamValues pinned = given;
    if (kernel.name == usual.candidate.kernel)
      pinned.insert(usual.candidate.params.begin(), usual.candidate.params.end());
    const Kernel::Proposal proposal =
        kernel.unavailable.empty() ? pool.propose(kernel, its_problem.geometry, problem.step(), pinned, false)
                                   : Kernel::Proposal{{}, kernel.unavailable};
    if (!proposal.candidates.empty()) {
      const Candidate& candidate = proposal.candidates.front();
      return {its_problem, candidate, candidate == usual.candidate ? usual.origin : "given"};
    }
    refusals.push_back(kernel.name + " " + proposal.refusal);
  }
  reject("{} cannot run on {}: {}", pattern, problem.text(), fmt::join(refusals, "; "));
}

std::optional<NcuRun> ncu_run(const ProfileArguments& arguments, bool json) {
  if (arguments.run_only && arguments.asks_for_ncu())
    reject("--ncu, --out and --ncu-flag are for driving ncu, which --run-only leaves out; drop it or them");
  if (arguments.run_only) return std::nullopt;
  const bool on_cuda = device_at_hand(arguments).info.backend == MLA_BACKEND_CUDA;
  if (!on_cuda && arguments.ncu.empty()) {
    if (arguments.asks_for_ncu())
      reject("--out and --ncu-flag are for ncu, which needs a CUDA device; drop them");
    return std::nullopt;
  }
  const std::string name = arguments.ncu.empty() ? "ncu" : arguments.ncu;
  NcuRun run{find_program(name), ncu_report_name(arguments.out), arguments.ncu_flags, json};
  check_output(run.report, {});
  if (!run.program.empty()) return run;
  if (arguments.asks_for_ncu())
    fail(MLA_ERROR_DEVICE, "{} was not found; install Nsight Compute, or give --ncu", name);
  return std::nullopt;
}

Trial validate_and_time(WorkerPool& pool, const ProfileArguments& arguments, const Profiled& profiled,
                        std::optional<double> timeout_s) {
  BenchOptions options = bench_options("graph");
  options.timeout_s = timeout_s;
  options.wrong_cases = wrong_cases_beside(arguments.database, pool_options(arguments));
  return WorkerBench(pool, profiled.problem, options)
      .measure(profiled.candidate, {.sampling = {.least = 3, .most = 15, .budget_us = 50e3}});
}

void print_profile(const Profiled& profiled, const std::optional<Trial>& trial, int calls,
                   const std::optional<NcuRun>& ncu, const mla_device_info& device, bool json) {
  const double time_us = trial ? trial->median_us().value_or(0) : 0;
  if (json) {
    Json object = candidate_json(profiled.candidate);
    object.update(Json{{"origin", profiled.origin},
                       {"problem", problem_json(profiled.problem)},
                       {"calls", calls},
                       {"status", trial ? Json(kStatuses.of(trial->status)) : Json()},
                       {"message", trial ? trial->message : ""},
                       {"median_us", time_us > 0 ? Json(time_us) : Json()},
                       {"report", ncu && !ncu->report.empty() ? Json(ncu->report.string()) : Json()}});
    return print_json(object);
  }
  const std::string outcome =
      !trial        ? fmt::format("made {} call{}", calls, calls == 1 ? "" : "s")
      : time_us > 0 ? fmt::format("{:.1f} us without a profiler, floor {:.1f} us, error {:.4f}", time_us,
                                  trial->floor_us.value_or(0), trial->rel_error.value_or(0))
                    : fmt::format("{}: {}", styled(Style::kBad, kStatuses.of(trial->status)),
                                  printable(trial->message));
  print(fmt::format(
      "{} ({}) on {}:\n  {}\n",
      styled(Style::kHeading, apply_candidate(profiled.candidate, profiled.problem, device).text()),
      profiled.origin, profiled.problem.text(), outcome));
}

ExitCode run_profile(const ProfileArguments& arguments, const Invocation& invocation) {
  const Problem problem = only_problem(load_suite(arguments.suite));
  std::optional<double> timeout_s;
  if (!arguments.timeout.empty()) timeout_s = seconds_from_text("--timeout", arguments.timeout);
  std::optional<NcuRun> ncu = ncu_run(arguments, invocation.json);

  catch_interrupts();
  std::optional<WorkerPool> pool(pool_options(arguments));
  const Profiled profiled = choose_candidate(arguments, *pool, problem);
  const mla_device_info device = pool->device().info;
  std::optional<Trial> trial;
  if (!arguments.run_only) trial = validate_and_time(*pool, arguments, profiled, timeout_s);
  const Status status = trial ? trial->status : Status::kOk;
  // An author may leave out a stage on purpose, to see what it costs.
  int calls = status == Status::kOk || status == Status::kIncorrect || status == Status::kUnstable
                  ? arguments.calls
                  : 0;

  if (calls == 0) {
    ncu.reset();
  } else if (ncu) {
    pool.reset();  // Its workers hold the device's memory.
    run_under_ncu(*ncu, run_only_words(invocation.words));
    if (!ncu->report.empty()) note("wrote ncu's report to " + ncu->report.string());
  } else {
    try {
      const std::string remark =
          run_for_profiler(*pool, profiled.problem, profiled.candidate, calls, timeout_s.value_or(INFINITY));
      if (!remark.empty()) note(remark);
    } catch (const WorkerFailure& failure) {
      trial = Trial{.status = failure.trial_status(), .message = failure.what()};
      calls = 0;
    }
    if (!arguments.run_only)
      note(
          "no ncu was driven, which needs a CUDA device and ncu in PATH; for another profiler, see "
          "--run-only");
  }
  print_profile(profiled, trial, calls, ncu, device, invocation.json);
  return !trial || trial->status == Status::kOk ? kDone : kVerdictFailed;
}

}  // namespace

Command profile_command() {
  return {"profile", "Run one candidate on one shape under ncu, or for a profiler of your own",
          "profile --batch 32 --kv-len 8k --kv-format fp8 --out decode.ncu-rep", run_profile};
}

}  // namespace mla::cli
