#pragma once

#include <memory>
#include <set>

#include "harness/worker/messages.hpp"
#include "harness/worker/process.hpp"

namespace mla {

struct PoolOptions {
  std::string backend = "auto";
  int device_index = 0;
  std::vector<std::string> plugins;
  std::filesystem::path program = "/proc/self/exe";
  bool peers = false;
  Launch python;  // for the peers, and for plugins in Python
};

inline constexpr const char* kLoadFailure = "it failed to load: ";  // how that message begins

bool is_python_file(const std::filesystem::path& plugin);

// The workers of one device: one for the built-in kernels, one for each plugin, and one for the peers. A
// worker that fails is replaced when it is next needed.
class WorkerPool {
 public:
  explicit WorkerPool(PoolOptions options);

  // Adds a worker for an entry, and returns its kernels. Throws WorkerFailure if the entry is at fault.
  std::vector<KernelInfo> admit(const std::string& entry, const Launch& launch);

  const DeviceDescription& device() const { return device_; }
  const std::vector<KernelInfo>& kernels() const { return kernels_; }
  int graph_method() const { return graph_method_; }  // its version, which another build's may differ in
  const std::map<std::string, Json>& sources() const { return sources_; }  // of Python plugins, by hash
  const KernelInfo* find(const std::string& kernel) const;                 // null if unknown
  const WorkerFailure* load_failure(const std::string& kernel) const;      // null but for a stand-in

  Kernel::Proposal propose(const KernelInfo& kernel, const mla_geometry& geometry, const mla_step& step,
                           const ParamValues& pinned, bool exhaustive);

  // Makes sure that the kernel's worker has done the request `load`. An empty name means the built-in worker.
  // Both throw WorkerFailure.
  void load(const std::string& kernel, const Json& request, double timeout_s);
  Json ask(const std::string& kernel, const Json& request, double timeout_s);
  // For a request that runs the kernel. What the kernel needs once in a worker is outside the deadline.
  Json call(const std::string& kernel, const Json& request, double timeout_s);

  // For after a wrong result, which may have damaged the inputs too.
  void replace_worker(const std::string& kernel);

 private:
  struct Seat {
    std::string plugin;
    Launch launch;
    std::unique_ptr<WorkerProcess> process;
    Json loaded;
    bool recovers = false;  // Python is slow to start, and survives most of its kernels' failures.
    std::optional<WorkerFailure> load_failure;
    std::set<std::string> called;  // the kernels that have run in this process
  };

  void admit_python(const std::string& file);
  static void unload(Seat& seat);
  Seat& seat_of(const std::string& kernel);
  Json start(Seat& seat) const;
  std::vector<KernelInfo> seat_kernels(const Json& opened);

  PoolOptions options_;
  DeviceDescription device_;
  std::vector<KernelInfo> kernels_;
  int graph_method_ = 1;
  std::map<std::string, Json> sources_;
  std::vector<Seat> seats_;
  std::map<std::string, size_t> seat_by_kernel_;
};

}  // namespace mla
