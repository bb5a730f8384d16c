#include "leaderboard/submit.hpp"

#include <pwd.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/progress_line.hpp"
#include "harness/worker/interrupt.hpp"
#include "leaderboard/boards.hpp"
#include "leaderboard/shapes.hpp"
#include "leaderboard/submission_summary.hpp"
#include "store/git.hpp"

namespace mla::cli {
namespace {

std::string default_author() {
  if (std::string name = git_user_name(); !name.empty()) return name;
  const passwd* user = getpwuid(getuid());
  return user == nullptr ? "" : user->pw_name;
}

struct SubmitArguments : DeviceArguments {
  std::string entry;
  SuiteArguments suite;
  std::string database = kDefaultDatabase;
  std::string label = kDefaultLabel;
  std::string mode = "graph";
  std::string timeout;
  double memory_limit_gib = 0;
  SubmitOptions given{.python = default_python()};

  void declare(Options& options) {
    options
        .add("entry", entry,
             "A submission.py, a .cu or .cpp source, PTX, a shared library, or pytorch, flashinfer or "
             "flashmla. It runs with your rights")
        .required();
    add_suite_options(options, suite);
    options.add("--name", given.name, "Its name on the board, where it replaces an entry of that name");
    options.add("--author", given.author, "Shown on the board; by default git's user.name, or the login");
    options.add("--python", given.python, "The Python, with PyTorch, that runs a .py entry")
        .showing_default();
    options.add("--db", database, "The database, created as needed").showing_default();
    options.add("--label", label, "The label whose routes an accepted plugin may win").showing_default();
    add_mode(options, mode, "graph (default) falls to cold for an entry that cannot be captured");
    add_one_device(options, *this);
    add_kernel_filter(options, given.kernel_patterns);
    options.flag("--exhaustive", given.attempt.exhaustive, "Try a plugin's whole space of parameters");
    options.add("--flag", given.compiler_flags, "For the compiler, as in --flag=-lcublas; may be repeated");
    options.add("--timeout", timeout, "The deadline for loading the entry, and for each sample");
    options
        .add("--memory-limit", memory_limit_gib,
             "GiB of host memory; by default three quarters of what is free")
        .within(0.01, 1e6);
  }
};

ExitCode run_submit(const SubmitArguments& arguments, const Invocation& invocation) {
  const Suite suite = load_suite(arguments.suite);
  const Entry entry = find_entry(arguments.entry);
  check_suite_suits(entry, suite);
  if (arguments.given.python.empty()) reject("--python cannot be empty; give a program");
  check_destination(arguments.database, arguments.label);
  SubmitOptions options = arguments.given;
  options.note = note;
  if (options.author.empty()) options.author = default_author();
  options.attempt.wrong_cases = wrong_cases_beside(arguments.database, pool_options(arguments));
  options.attempt.mode = kModes.parse(arguments.mode);
  if (!arguments.timeout.empty())
    options.attempt.timeout_s = seconds_from_text("--timeout", arguments.timeout);
  if (arguments.memory_limit_gib > 0)
    options.memory_limit_bytes = std::llround(arguments.memory_limit_gib * 0x1p30);

  catch_interrupts();
  WorkerPool pool(pool_options(arguments));
  Store store(arguments.database, Store::Access::kWrite);
  options.accepted = accepted_entries(store);
  note(fmt::format("{} on {}, {}", entry.name, suite.name, pool.device().name));
  std::optional<ProgressLine> progress(std::in_place);
  options.attempt.progress = [&, start = Clock::now()](const std::string& what, size_t done,
                                                       size_t total) mutable {
    if (done == 0) start = Clock::now();
    progress->show(what, done, total, done == 0 ? -1 : seconds_since(start) / done * (total - done));
  };
  const Submission submission = submit(pool, entry, suite, options);
  progress.reset();

  for (const Attempt& attempt : submission.attempts) {
    const size_t routes =
        store_attempt(store, {arguments.label, pool.device()}, invocation.command_line, suite, attempt);
    if (routes == 0) continue;
    note(fmt::format("{} has {} routes of label {}; an engine must load {} to use them",
                     attempt.records.front().name, routes, arguments.label, submission.plugin.string()));
  }
  const Leaderboard leaderboard =
      build_leaderboard(store, {.only = contest_key(pool.device(), suite.name, problems_of(suite.tasks))});
  invocation.json ? print_json(submission_json(submission, leaderboard))
                  : print(submission_text(submission, leaderboard));
  return submission.accepted() ? kDone : kVerdictFailed;
}

}  // namespace

Command submit_command() {
  return {"submit", "Check, time and rank someone's kernel",
          "submit submission.py --shapes task.yml --python .venv/bin/python", run_submit};
}

}  // namespace mla::cli
