#include "harness/worker/watch.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace mla {
namespace {

constexpr int64_t kMostPrintedBytes = 16 << 20;  // during one request
constexpr int64_t kExcerptBytes = 600;

}  // namespace

Watch::Watch(int64_t memory_limit_bytes)
    : file_(memfd_create("mla-tune-output", MFD_CLOEXEC)), memory_limit_bytes_(memory_limit_bytes) {
  if (file_ < 0) fail(MLA_ERROR_IO, "cannot keep a worker's output: {}", std::strerror(errno));
  fcntl(file_, F_SETFL, O_APPEND);
}

Watch::~Watch() { close(file_); }

int64_t Watch::printed_bytes() const {
  struct stat status {};
  fstat(file_, &status);
  return status.st_size;
}

std::string Watch::printed() const {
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

void Watch::forget_output() const {
  if (ftruncate(file_, 0) != 0)
    fail(MLA_ERROR_IO, "cannot clear a worker's output: {}", std::strerror(errno));
}

std::optional<std::string> Watch::excess(pid_t child) const {
  if (printed_bytes() > kMostPrintedBytes)
    return fmt::format("it printed more than {} MiB in one step", kMostPrintedBytes >> 20);
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", child)) >> mapped_pages >> resident_pages;
  if (resident_pages * sysconf(_SC_PAGESIZE) <= memory_limit_bytes_) return std::nullopt;
  return fmt::format("it used more than its {} MiB of memory", memory_limit_bytes_ >> 20);
}

}  // namespace mla
