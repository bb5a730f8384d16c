#pragma once

#include <optional>

#include "dispatch/json.hpp"

namespace mla {

// Raised where the timing changes, so that older trials are measured afresh and never compared with newer.
// Version 2 has a kernel between the calls of a graph.
inline int method_version(const DeviceDescription& device, Mode mode) {
  return device.info.backend != MLA_BACKEND_CPU && mode == Mode::kGraph ? 2 : 1;
}

// Round 0 validates and screens every candidate. The finalists then run these rounds, the last on new data.
inline constexpr int kLastRound = 3;

enum class Status : uint8_t {
  kOk,
  kUnsupported,
  kIncorrect,
  kLaunchError,
  kOutOfMemory,
  kCrashed,
  kTimedOut,
  kUnstable
};
inline constexpr Names<Status, 8> kStatuses{
    "status",
    {"ok", "unsupported", "incorrect", "launch_error", "out_of_memory", "crashed", "timed_out", "unstable"}};

// Whether a trial with this status is the kernel's fault.
inline bool is_fault(Status status) {
  return status != Status::kOk && status != Status::kUnsupported && status != Status::kOutOfMemory;
}

// One round of measuring one candidate on one problem.
struct Trial {
  Candidate candidate;
  std::string kernel_hash;
  bool serves_any_length = true;
  int round = 0;
  Status status = Status::kOk;
  std::string message;
  std::optional<double> rel_error;  // of the worst row
  std::optional<double> lse_error;
  std::optional<double> format_loss;  // what the cache's format loses against bf16
  std::vector<double> samples_us;     // empty unless the status is ok
  std::optional<double> floor_us;
  std::optional<double> plan_us;
  Clocks clocks;

  std::optional<double> median_us() const;
};

// Equal for trials that measure the same thing.
std::string trial_key(const Problem& problem, const Candidate& candidate, const std::string& kernel_hash,
                      const DeviceDescription& device, Mode mode);

}  // namespace mla
