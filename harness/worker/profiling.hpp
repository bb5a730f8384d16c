// Runs a candidate in a worker, for a profiler that follows child processes.
#pragma once

#include "harness/worker/pool.hpp"
#include "harness/worker/server.hpp"

namespace mla {

// The worker's side.
Json answer_profile_request(WorkerState& worker, const Json& request);

// Only the calls lie between the profiler's start and stop. The worker then ends as a program does, so that
// the profiler can write its data. Returns what the user should know, if anything. Throws WorkerFailure.
std::string run_for_profiler(WorkerPool& pool, const Problem& problem, const Candidate& candidate, int calls,
                             double timeout_s);

}  // namespace mla
