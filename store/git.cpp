#include "store/git.hpp"

#include "harness/worker/process.hpp"

namespace mla {
namespace {

// Its last line, since warnings come before the answer.
std::string ask_git(std::vector<std::string> words) {
  constexpr double kTimeoutS = 5;
  words.insert(words.begin(), "git");
  try {
    const std::string printed = WorkerProcess({std::move(words), INT64_MAX}).finish(kTimeoutS);
    return printed.substr(printed.rfind('\n') + 1);
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

const std::string& source_commit() {
  static const std::string commit =
      ask_git({"describe", "--always", "--abbrev=12", "--exclude=*", "--dirty"});
  return commit;
}

std::string git_user_name() { return ask_git({"config", "user.name"}); }

}  // namespace mla
