#include "device/host_memory.hpp"

#include <fstream>

#include "support/temporary_folder.hpp"

namespace mla {
namespace {

constexpr int64_t kFreeBytes = 8 << 20;
constexpr int64_t kResidentBytes = 1 << 10;

class HostMemory : public test::InTemporaryFolder {
 protected:
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((folder_ / path).parent_path());
    std::ofstream(folder_ / path) << text << '\n';
  }

  int64_t available_in(const std::string& groups) const {
    write("proc/meminfo", "MemTotal:   16384 kB\nMemAvailable:    8192 kB");
    write("proc/self/status", "VmRSS:\t   1 kB");
    write("proc/self/cgroup", groups);
    return available_host_bytes(folder_);
  }
};

TEST_F(HostMemory, IsAllThatIsFreeWithoutALimit) {
  write("sys/fs/cgroup/job/memory.max", "max");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(available_in(""), kFreeBytes);
  EXPECT_EQ(available_in("0::/job"), kFreeBytes);
  EXPECT_EQ(available_in("4:memory:/job\n0::/"), kFreeBytes);
}

TEST_F(HostMemory, KeepsToTheTightestGroupOfVersion2) {
  write("sys/fs/cgroup/memory.max", "70000");
  write("sys/fs/cgroup/job:1/memory.max", "50000");
  write("sys/fs/cgroup/job:1/step/memory.max", "60000");
  EXPECT_EQ(available_in("0::/job:1/step"), 50000 - kResidentBytes);
  EXPECT_EQ(available_in("0::/"), 70000 - kResidentBytes);
}

TEST_F(HostMemory, KeepsToTheMemoryControllerOfVersion1) {
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "70000");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "50000");
  write("sys/fs/cgroup/memory/full/memory.limit_in_bytes", "1000");
  EXPECT_EQ(available_in("5:cpu,cpuacct:/full\n4:memory:/job/step\n0::/"), 50000 - kResidentBytes);
  EXPECT_EQ(available_in("4:hugetlb,memory:/full"), 0);
  // A container sees its own group at the top, and the host's name for it.
  EXPECT_EQ(available_in("4:memory:/docker/0123"), 70000 - kResidentBytes);
}

}  // namespace
}  // namespace mla
