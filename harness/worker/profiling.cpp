#include "harness/worker/profiling.hpp"

#include <cstdlib>

#include "device/hip/api.hpp"
#include "harness/execution.hpp"
#include "kernels/catalog.hpp"

#ifdef MLA_WITH_CUDA
#include <cuda_profiler_api.h>
#endif

namespace mla {
namespace {

struct ProfilerSwitch {
  Work start = [] {};
  Work stop = [] {};
  std::string remark;
};

// Without a profiler these calls do nothing, so what they return is of no interest.
ProfilerSwitch profiler_switch(int32_t backend) {
#ifdef MLA_WITH_CUDA
  if (backend == MLA_BACKEND_CUDA) return {[] { cudaProfilerStart(); }, [] { cudaProfilerStop(); }, ""};
#endif
  if (backend != MLA_BACKEND_HIP) return {};
  try {
    const hip::Symbols roctx = hip::open_rocm_library("rocprofiler-sdk-roctx", "MLA_ROCTX_LIBRARY", {1, 0});
    const auto for_all_threads = [&](const char* name) -> Work {
      return [function = reinterpret_cast<int (*)(uint64_t)>(roctx(name))] { function(0); };
    };
    return {for_all_threads("roctxProfilerResume"), for_all_threads("roctxProfilerPause"), ""};
  } catch (const Error& error) {
    return {.remark = fmt::format("the calls are the last launches, but are not marked for rocprofv3: {}",
                                  error.what())};
  }
}

// The worker's end is its only answer. Returns false if it had to be killed.
bool let_worker_end(WorkerPool& pool, const std::string& kernel, double timeout_s) {
  try {
    pool.ask(kernel, {{"do", "profile"}, {"end", true}}, timeout_s);
    return false;
  } catch (const WorkerFailure& failure) {
    return failure.trial_status() != Status::kTimedOut;
  }
}

}  // namespace

Json answer_profile_request(WorkerState& worker, const Json& request) {
  if (request.contains("end")) std::exit(0);
  const Operands& operands = worker.operands.value();
  const int calls = request.at("calls");
  const Execution execution(worker.kernel_of(request), candidate_from_json(request).params, operands);
  // Each call has a copy of the cache that the others have pushed out of L2, so no flush lies between them.
  const auto run = [&](int count) {
    for (int call = 0; call < count; ++call) execution.run(call % operands.copies());
    worker.device->synchronize();
  };
  execution.plan();
  run(std::min(calls, operands.copies()));  // A first call may compile or allocate.
  worker.timer().flush();
  worker.device->synchronize();

  const ProfilerSwitch profiler = profiler_switch(worker.device->info().backend);
  profiler.start();
  run(calls);
  profiler.stop();
  return {{"remark", profiler.remark}};
}

std::string run_for_profiler(WorkerPool& pool, const Problem& problem, const Candidate& candidate, int calls,
                             double timeout_s) {
  Json load = problem_json(problem);
  load.update(Json{{"do", "load"},
                   {"mode", kModes.of(calls == 1 ? Mode::kCold : Mode::kGraph)},
                   {"seed", 0},
                   {"sampled", Json::array()}});
  pool.load(candidate.kernel, load, timeout_s);
  Json request = candidate_json(candidate);
  request.update(Json{{"do", "profile"}, {"calls", calls}});
  const std::string remark = pool.call(candidate.kernel, request, timeout_s).value("remark", "");

  constexpr double kEndingTimeoutS = 300;
  const bool ended = let_worker_end(pool, candidate.kernel, kEndingTimeoutS);
  if (!is_built_in(candidate.kernel)) let_worker_end(pool, "", kEndingTimeoutS);
  return ended ? remark : "the worker did not end by itself, so a profiler may have lost data";
}

}  // namespace mla
