#include "cli/programs.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/split.hpp"
#include "harness/worker/interrupt.hpp"

namespace mla::cli {

std::filesystem::path find_program(const std::string& name) {
  const auto runs = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runs(name) ? name : "";
  const char* folders = std::getenv("PATH");
  for (const std::string& folder : split_at(folders == nullptr ? "" : folders, ':')) {
    std::filesystem::path path = std::filesystem::path(folder) / name;
    if (runs(path)) return path;
  }
  return {};
}

int run_in_foreground(std::vector<std::string> words, int output_file) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (output_file != STDOUT_FILENO) posix_spawn_file_actions_adddup2(&actions, output_file, STDOUT_FILENO);
  pid_t child = 0;
  const int code = posix_spawn(&child, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(MLA_ERROR_IO, "cannot start {}: {}", words.front(), std::strerror(code));

  int status = 0;
  try {
    for (; waitpid(child, &status, WNOHANG) == 0; throw_if_interrupted())
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } catch (const Interrupted&) {
    kill(child, SIGINT);
    waitpid(child, &status, 0);
    throw;
  }
  throw_if_interrupted();
  return status;
}

}  // namespace mla::cli
