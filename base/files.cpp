#include "base/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.hpp"
#include "base/text_decoder.hpp"

namespace mla {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

bool write_all(std::FILE* file, std::string_view content) {
  return std::fwrite(content.data(), 1, content.size(), file) == content.size() && std::fflush(file) == 0;
}

[[noreturn]] void fail_to_write(const fs::path& path, int code) {
  const bool bad_path = code == ENOENT || code == ENOTDIR || code == EISDIR;
  fail(bad_path ? MLA_ERROR_INVALID_ARGUMENT : MLA_ERROR_IO, "{}: cannot write: {}", path.string(),
       std::strerror(code));
}

// A target always has the same draft, so the next writer takes over what a killed one left. Writers take
// turns, and one that has waited may find the draft renamed. `name` is the path that the user gave, for the
// message.
File take_draft(const fs::path& draft, const fs::path& name) {
  for (;;) {
    const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    File file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"));
    if (!file) fail_to_write(name, errno);
    if (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) continue;
    struct stat held {};
    struct stat named {};
    if (fstat(descriptor, &held) != 0) fail_to_write(name, errno);
    if (stat(draft.c_str(), &named) == 0 && named.st_ino == held.st_ino) return file;
  }
}

}  // namespace

std::string read_file(const fs::path& path, size_t limit_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) reject("{}: cannot read: {}", path.string(), std::strerror(errno));
  const auto check_size = [&](uintmax_t bytes) {
    if (bytes > limit_bytes)
      reject("{}: larger than the limit of {} MiB for such a file", path.string(), limit_bytes >> 20);
  };
  std::string content;
  std::error_code has_no_size;  // as a pipe
  if (const uintmax_t size = fs::file_size(path, has_no_size); !has_no_size) {
    check_size(size);
    content.reserve(size);
  }
  std::array<char, 1 << 16> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    check_size(content.size() + count);
    content.append(chunk.data(), count);
  }
  if (std::ferror(file.get()) != 0) reject("{}: cannot read: {}", path.string(), std::strerror(errno));
  return content;
}

std::string read_text_file(const fs::path& path, size_t limit_bytes) {
  std::string text;
  if (!TextDecoder().append(read_file(path, limit_bytes), true, text))
    reject("{}: cannot decode its UTF-16; save it as UTF-8", path.string());
  return text;
}

void replace_file(const fs::path& path, std::string_view content) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) {  // A pipe or a terminal must be written to, not replaced.
    const File stream(std::fopen(path.c_str(), "wbe"));
    if (!stream || !write_all(stream.get(), content)) fail_to_write(path, errno);
    return;
  }
  const fs::path target = fs::is_symlink(path, ignored) ? fs::weakly_canonical(path) : path;
  const fs::path draft = target.parent_path() / fmt::format(".{}.mla-tune.tmp", target.filename().string());
  const File file = take_draft(draft, path);
  const fs::file_status old = fs::status(target, ignored);
  if (fs::exists(old)) fs::permissions(draft, old.permissions() | fs::perms::owner_write, ignored);
  if (ftruncate(fileno(file.get()), 0) != 0 || !write_all(file.get(), content) ||
      fsync(fileno(file.get())) != 0 || std::rename(draft.c_str(), target.c_str()) != 0) {
    const int code = errno;
    fs::remove(draft, ignored);
    fail_to_write(path, code);
  }
  if (fs::exists(old)) fs::permissions(target, old.permissions(), ignored);
}

std::string content_hash(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace mla
