#include "device/host_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/system_files.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;

int64_t bytes_in_field(const fs::path& file, std::string_view key) {
  return std::strtoll(proc_field(file, key).c_str(), nullptr, 10) * 1024;
}

// A container has its limit at the top, and a batch system such as Slurm further down.
int64_t tightest_limit_along(fs::path folder, const fs::path& group, const char* file) {
  const auto limit_here = [&] {
    const int64_t limit = number_in(folder / file);
    return limit > 0 ? limit : INT64_MAX;
  };
  int64_t tightest = limit_here();
  for (const fs::path& name : group.relative_path()) {
    folder /= name;
    tightest = std::min(tightest, limit_here());
  }
  return tightest;
}

int64_t cgroup_limit_bytes(const fs::path& root) {
  const fs::path mounts = root / "sys/fs/cgroup";
  int64_t tightest = INT64_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  // Lines are "id:controllers:path". Version 2 names no controller.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      tightest = std::min(tightest, tightest_limit_along(mounts, group, "memory.max"));
    } else if (("," + controllers + ",").find(",memory,") != std::string::npos) {
      tightest = std::min(tightest, tightest_limit_along(mounts / "memory", group, "memory.limit_in_bytes"));
    }
  }
  return tightest;
}

}  // namespace

int64_t total_host_bytes() { return bytes_in_field("/proc/meminfo", "MemTotal"); }

int64_t available_host_bytes(const fs::path& root) {
  const int64_t resident = bytes_in_field(root / "proc/self/status", "VmRSS");
  return std::clamp<int64_t>(cgroup_limit_bytes(root) - resident, 0,
                             bytes_in_field(root / "proc/meminfo", "MemAvailable"));
}

}  // namespace mla
