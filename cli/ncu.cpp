#include "cli/ncu.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/escapes.hpp"
#include "cli/programs.hpp"
#include "cli/support.hpp"

namespace mla::cli {
namespace {

std::vector<std::string> ncu_words(const NcuRun& run) {
  std::vector<std::string> words{run.program};
  const auto is_given = [&](const std::string& name) {
    return std::ranges::any_of(
        run.flags, [&](const std::string& flag) { return flag.substr(0, flag.find('=')) == name; });
  };
  const auto add = [&](const std::string& name, const std::string& value) {
    if (!is_given(name)) words.insert(words.end(), {name, value});
  };
  add("--target-processes", "all");
  add("--profile-from-start", "off");
  add("--clock-control", "none");  // By default ncu would lock the clocks, for everyone on the card.
  if (!is_given("--section") && !is_given("--metrics")) add("--set", run.report.empty() ? "basic" : "full");
  if (!run.report.empty()) {
    std::string name;
    for (const char letter : run.report.string())
      name.append(letter == '%' ? 2 : 1, letter);  // It has macros.
    words.insert(words.end(), {"--export", name, "--force-overwrite"});
    add("--page", "details");  // Otherwise it prints nothing.
  }
  words.insert(words.end(), run.flags.begin(), run.flags.end());
  return words;
}

}  // namespace

std::filesystem::path ncu_report_name(const std::string& out) {
  return out.empty() || out.ends_with(".ncu-rep") ? out : out + ".ncu-rep";
}

void run_under_ncu(const NcuRun& run, const std::vector<std::string>& words) {
  std::vector<std::string> command = ncu_words(run);
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  command.insert(command.end(), words.begin(), words.end());
  note("running " + shell_command(command));
  std::error_code absent;
  const auto written_before = std::filesystem::last_write_time(run.report, absent);
  if (const int status = run_in_foreground(command, run.prints_to_stderr ? STDERR_FILENO : STDOUT_FILENO);
      status != 0) {
    fail(MLA_ERROR_DEVICE, "ncu {}; its own words are above. --run-only leaves it out",
         WIFEXITED(status) ? fmt::format("exited with code {}", WEXITSTATUS(status)) : "was killed");
  }
  if (!run.report.empty() && std::filesystem::last_write_time(run.report, absent) == written_before)
    fail(MLA_ERROR_DEVICE, "ncu did not write {}, as when it sees no CUDA kernel", run.report.string());
}

}  // namespace mla::cli
