// Saves the inputs of wrong results, and replays them.
#pragma once

#include <mutex>
#include <set>

#include "harness/inputs/generated_call.hpp"
#include "harness/worker/pool.hpp"

namespace mla {

// A folder of the latest such case files. Threads may share it.
class WrongCases {
 public:
  // The folder is made when it is first needed. `pool` says how `check` finds the kernels.
  WrongCases(std::filesystem::path folder, PoolOptions pool)
      : folder_(std::move(folder)), pool_(std::move(pool)) {}

  // For an entry, which joins a pool later.
  void add_plugin(const std::string& plugin) { pool_.plugins.push_back(plugin); }

  // Returns the end of the failure's message: the command that replays it, or why there is none.
  std::string save(const GeneratedCall& call, const Candidate& candidate, const DeviceDescription& device);

 private:
  void remove_oldest() const;
  std::string command_for(const std::filesystem::path& file, const Candidate& candidate,
                          const DeviceDescription& device) const;

  std::filesystem::path folder_;
  PoolOptions pool_;
  std::mutex mutex_;
  std::set<std::filesystem::path> saved_;
  std::map<std::string, size_t> counts_;  // by kernel
};

// Runs the call as it was run when it failed. The verdict's fault is explained. Throws WorkerFailure.
Verdict replay_call(WorkerPool& pool, const GeneratedCall& call, const Expected& expected,
                    const Candidate& candidate, double timeout_s);

}  // namespace mla
