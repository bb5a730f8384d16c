#pragma once

#include <sys/types.h>

#include <filesystem>

#include "harness/trial.hpp"
#include "harness/worker/channel.hpp"

namespace mla {

inline constexpr const char* kWorkerArgument = "--serve-as-worker";
inline constexpr int kWorkerSocket = 3;
inline constexpr const char* kGreeting = "hello";  // a request that every worker answers

// How a failure begins that is no fault of the kernel's.
inline constexpr const char* kKilledMessage =
    "the worker was killed from outside, as when memory runs out; run again to retry";

// A request that a worker refused or did not survive.
class WorkerFailure : public Error {
 public:
  WorkerFailure(Status trial_status, mla_status code, const std::string& message)
      : Error(code, message), trial_status_(trial_status) {}
  Status trial_status() const { return trial_status_; }
  WorkerFailure reworded(const std::string& message) const { return {trial_status_, status(), message}; }

 private:
  Status trial_status_;
};

struct Launch {
  std::vector<std::string> command;  // The program is looked up in PATH.
  // Outside code is watched: what it prints becomes part of its failure's message and is not shown otherwise.
  std::optional<int64_t> watched_memory_bytes;
  double open_timeout_s = 120;

  static Launch of_worker(const std::filesystem::path& program = "/proc/self/exe") {
    return {{program.string(), kWorkerArgument}};
  }
};

// A child that answers on kWorkerSocket. It dies with this object, and a worker with this process too.
class WorkerProcess {
 public:
  explicit WorkerProcess(Launch launch);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Throws WorkerFailure.
  Json ask(const Json& request, double timeout_s);

  // For a watched program that answers nothing, like a compiler. Returns what it printed, and throws
  // WorkerFailure unless it succeeds.
  std::string finish(double timeout_s);

 private:
  class Watch;

  int stop();
  void enforce_limits();
  [[noreturn]] void give_up(Status status, const std::string& message,
                            mla_status code = MLA_ERROR_DEVICE) const;

  pid_t pid_ = 0;
  std::optional<Channel> channel_;
  std::unique_ptr<Watch> watch_;
};

}  // namespace mla
