#include "harness/worker/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "harness/worker/interrupt.hpp"

namespace mla {
namespace {

Status status_of(mla_status code) {
  if (code == MLA_ERROR_UNSUPPORTED) return Status::kUnsupported;
  return code == MLA_ERROR_OUT_OF_MEMORY ? Status::kOutOfMemory : Status::kLaunchError;
}

std::string ending_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? fmt::format("died: {}", strsignal(WTERMSIG(wait_status)))
                                  : fmt::format("exited with code {}", WEXITSTATUS(wait_status));
}

}  // namespace

// Keeps what a child prints, and notices when it prints or allocates without end. The output goes to a file
// in memory, since a full pipe would stall the child while it is timed.
class WorkerProcess::Watch {
 public:
  explicit Watch(int64_t memory_limit_bytes)
      : file_(memfd_create("mla-tune-output", MFD_CLOEXEC)), memory_limit_bytes_(memory_limit_bytes) {
    if (file_ < 0) fail(MLA_ERROR_IO, "cannot keep a worker's output: {}", std::strerror(errno));
    fcntl(file_, F_SETFL, O_APPEND);
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { close(file_); }

  int output_file() const { return file_; }

  // Its start and its end.
  std::string printed() const {
    const auto read = [&](int64_t offset, int64_t bytes) {
      std::string text(bytes, '\0');
      text.resize(std::max<ssize_t>(pread(file_, text.data(), text.size(), offset), 0));
      return text;
    };
    const int64_t bytes = printed_bytes();
    std::string text = bytes <= 2 * kExcerptBytes
                           ? read(0, bytes)
                           : read(0, kExcerptBytes) + " [...] " + read(bytes - kExcerptBytes, kExcerptBytes);
    text.erase(text.find_last_not_of(" \r\n") + 1);
    return text;
  }

  void forget_output() const {
    if (ftruncate(file_, 0) != 0)
      fail(MLA_ERROR_IO, "cannot clear a worker's output: {}", std::strerror(errno));
  }

  // The limit that the child has passed, if any.
  std::optional<std::string> excess(pid_t child) const {
    if (printed_bytes() > kMostPrintedBytes)
      return fmt::format("it printed more than {} MiB in one step", kMostPrintedBytes >> 20);
    int64_t mapped_pages = 0;
    int64_t resident_pages = 0;
    std::ifstream(fmt::format("/proc/{}/statm", child)) >> mapped_pages >> resident_pages;
    if (resident_pages * sysconf(_SC_PAGESIZE) <= memory_limit_bytes_) return std::nullopt;
    return fmt::format("it used more than its {} MiB of memory", memory_limit_bytes_ >> 20);
  }

 private:
  static constexpr int64_t kMostPrintedBytes = 16 << 20;  // during one request
  static constexpr int64_t kExcerptBytes = 600;

  int64_t printed_bytes() const {
    struct stat status {};
    fstat(file_, &status);
    return status.st_size;
  }

  int file_;
  int64_t memory_limit_bytes_;
};

WorkerProcess::WorkerProcess(Launch launch) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    fail(MLA_ERROR_IO, "cannot start a worker: {}", std::strerror(errno));
  }
  channel_.emplace(sockets[0], [this] { enforce_limits(); });
  if (launch.watched_memory_bytes) watch_ = std::make_unique<Watch>(*launch.watched_memory_bytes);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (watch_) posix_spawn_file_actions_adddup2(&actions, watch_->output_file(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], kWorkerSocket);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO,
                                   STDOUT_FILENO);  // Results are the parent's alone.
  // In a group of its own it misses the terminal's Ctrl-C, and its children can be stopped with it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  // A batch system sends SIGTERM to every process of a job, and a worker that went first would seem to crash.
  const bool is_worker = launch.command.back() == kWorkerArgument;
  sigset_t blocked;
  sigemptyset(&blocked);
  if (is_worker) sigaddset(&blocked, SIGTERM);
  posix_spawnattr_setsigmask(&attributes, &blocked);

  const std::string program = launch.command.at(0);
  if (is_worker) launch.command[0] = "mla-tune";
  std::vector<char*> arguments;
  arguments.reserve(launch.command.size() + 1);
  for (std::string& word : launch.command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const int code = posix_spawnp(&pid_, program.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(sockets[1]);
  if (code != 0) fail(MLA_ERROR_IO, "cannot start {}: {}", program, std::strerror(code));
}

WorkerProcess::~WorkerProcess() { stop(); }

int WorkerProcess::stop() {
  int status = 0;
  if (pid_ == 0) return status;
  kill(-pid_, SIGKILL);
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  return status;
}

void WorkerProcess::give_up(Status status, const std::string& message, mla_status code) const {
  const std::string printed = watch_ ? watch_->printed() : "";
  throw WorkerFailure(status, code,
                      printed.empty() ? message : fmt::format("{}; it printed: {}", message, printed));
}

void WorkerProcess::enforce_limits() {
  const std::optional<std::string> excess = watch_ && pid_ != 0 ? watch_->excess(pid_) : std::nullopt;
  if (!excess) return;
  stop();
  give_up(Status::kCrashed, *excess);
}

Json WorkerProcess::ask(const Json& request, double timeout_s) {
  channel_->send(request);  // A worker that has gone shows in the reply.
  std::optional<Json> reply = channel_->receive(timeout_s);
  if (reply && reply->contains("error")) {
    if (!reply->at("error").is_number_integer() || !reply->value("message", Json()).is_string())
      give_up(Status::kCrashed, "the worker sent a garbled reply");
    const auto code = static_cast<mla_status>(
        std::clamp<int>(reply->at("error"), MLA_ERROR_INVALID_ARGUMENT, MLA_ERROR_INTERNAL));
    give_up(status_of(code), reply->at("message"), code);
  }
  if (reply) {
    enforce_limits();
    if (watch_) watch_->forget_output();
    return std::move(*reply);
  }

  const int status = stop();
  if (channel_->failure() == Channel::Failure::kTimedOut)
    give_up(Status::kTimedOut, fmt::format("the worker gave no answer within {:.3g} s", timeout_s));
  const bool garbled = channel_->failure() == Channel::Failure::kGarbled;
  if (!garbled && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
    give_up(Status::kCrashed, kKilledMessage);
  give_up(Status::kCrashed, "the worker " + (garbled ? "sent a garbled reply" : ending_of(status)));
}

std::string WorkerProcess::finish(double timeout_s) {
  const Clock::time_point start = Clock::now();
  for (siginfo_t ended{};
       waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0;) {
    throw_if_interrupted();
    enforce_limits();
    if (seconds_since(start) > timeout_s)
      give_up(Status::kTimedOut, fmt::format("did not end within {:.3g} s", timeout_s));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (const int status = stop(); status != 0) give_up(Status::kLaunchError, ending_of(status));
  return watch_->printed();
}

}  // namespace mla
