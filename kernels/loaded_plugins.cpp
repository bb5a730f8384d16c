#include "kernels/loaded_plugins.hpp"

#include <map>
#include <mutex>

#include "base/error.hpp"

namespace mla {
namespace {

std::mutex mutex;
std::map<std::string, Kernel, std::less<>> kept;

}  // namespace

void keep_plugin(const std::filesystem::path& path) {
  const std::vector<Kernel> kernels = load_plugin(path);
  const std::scoped_lock lock(mutex);
  for (const Kernel& kernel : kernels) {
    const auto known = kept.find(kernel.name());
    if (known != kept.end() && known->second.source_hash() != kernel.source_hash())
      reject("{}: a plugin with another kernel named {} is already loaded", path.string(), kernel.name());
  }
  for (const Kernel& kernel : kernels) kept.try_emplace(kernel.name(), kernel);
}

const Kernel* find_loaded_kernel(std::string_view name) {
  if (const Kernel* built_in = find_kernel(built_in_kernels(), name)) return built_in;
  const std::scoped_lock lock(mutex);
  const auto found = kept.find(name);
  return found == kept.end() ? nullptr : &found->second;
}

}  // namespace mla
