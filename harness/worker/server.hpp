#pragma once

#include "harness/inputs/operands.hpp"
#include "harness/timing/timer.hpp"
#include "harness/worker/messages.hpp"

namespace mla {

// What a worker does for kernels that run in Python. They own their results, and may compile at a first call.
struct Guest {
  std::function<void(const Json& request)> begin_request;
  std::function<bool()> deliver;  // into the operands' outputs; false if there is no log-sum-exp
  std::function<void()> free_memory;
};

// What a worker holds from request to request.
struct WorkerState {
  std::vector<Kernel> kernels;
  std::unique_ptr<Device> device;
  std::unique_ptr<Probes> probes;
  std::optional<Timer> made_timer;
  // Only one of these two is held at a time, since either may fill the device.
  std::optional<Operands> operands;
  std::shared_ptr<void> other_operands;
  std::optional<Guest> guest;

  const Kernel& kernel_of(const Json& request) const;
  Timer& timer();
};

using RequestHandlers = std::map<std::string, Json (*)(WorkerState& worker, const Json& request)>;

// Makes this process a worker, and answers the parent until it goes. What `answer` throws is sent as an
// error.
void serve_requests(const std::function<Json(const Json&)>& answer);

// The main function of a worker process, which also answers the requests of `more`. Returns its exit code.
int serve_as_worker(const RequestHandlers& more);

}  // namespace mla
