#include "leaderboard/worker/inspector.hpp"

#include <algorithm>

#include "base/files.hpp"

namespace mla {

std::string Inspector::digest(const std::vector<Span>& spans) {
  constexpr size_t kChunkBytes = 4 << 20;
  std::string chunk;
  std::string hashes;
  for (const Span& span : spans) {
    for (size_t offset = 0; offset < span.bytes; offset += kChunkBytes) {
      chunk.resize(std::min(kChunkBytes, span.bytes - offset));
      device_.copy(chunk.data(), static_cast<const std::byte*>(span.data) + offset, chunk.size());
      hashes += content_hash(chunk);
    }
  }
  return content_hash(hashes);
}

std::unique_ptr<Inspector> make_inspector(Device& device) {
#ifdef MLA_WITH_CUDA
  if (device.info().backend == MLA_BACKEND_CUDA) return make_cuda_inspector(device);
#endif
  return std::make_unique<Inspector>(device);
}

}  // namespace mla
