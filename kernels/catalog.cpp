#include "kernels/catalog.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/shared_library.hpp"
#include "kernels/cpu/families.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/ptx_plugin.hpp"
#include "spec/names.hpp"

namespace mla {
namespace {

constexpr std::array kFamilies{
    cpu::splitk_kernels,
    cpu::persistent_kernels,
    cpu::bmm_kernels,
    cpu::indexer_kernels,
#ifdef MLA_WITH_CUDA
    fused::latent::splitk_kernels,
    fused::latent::persistent_kernels,
    fused::latent::sparse_kernels,
    gqa::splitk_kernels,
    gqa::persistent_kernels,
    gqa::verify_kernels,
    gqa::block_kernels,
    gpu_indexer::kernels,
    cublas::bmm_kernels,
#endif
    hip::splitk_kernels,
    hip::persistent_kernels,
    hip::bmm_kernels,
    hip::indexer_kernels,
};

bool is_identifier(const char* text) {
  const std::string_view name = text == nullptr ? "" : text;
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '-';
  });
}

}  // namespace

void check_descriptor(const mla_kernel& kernel) {
  if (kernel.abi_version != MLA_KERNEL_ABI_VERSION) {
    reject("it has kernel ABI {}; rebuild it against this release's kernel.h, which is ABI {}",
           kernel.abi_version, MLA_KERNEL_ABI_VERSION);
  }
  if (std::ranges::count(kernel.spare, nullptr) != std::ssize(kernel.spare))
    reject("it sets a field that this release lacks; start its mla_kernel from zeros, or upgrade mla-tune");
  if (!is_identifier(kernel.name)) reject("a kernel's name must be 1 to 64 letters, digits, '_', '.' or '-'");
  if (find_kernel(built_in_kernels(), kernel.name) != nullptr)
    reject("{} is a built-in kernel's name", kernel.name);
  if (kernel.supports == nullptr || kernel.run == nullptr)
    reject("{} lacks `supports` or `run`", kernel.name);
  if (!kBackends.has(kernel.backend) || !kPrecisions.has(kernel.precision)) {
    reject("{} has an unknown backend or precision", kernel.name);
  }
  if (kernel.param_count < 0 || kernel.param_count > MLA_MAX_PARAMS ||
      (kernel.param_count > 0 && kernel.params == nullptr)) {
    reject("{} must list from 0 to {} parameters", kernel.name, MLA_MAX_PARAMS);
  }
  for (const mla_param& param : std::span(kernel.params, kernel.param_count)) {
    if (!is_identifier(param.name) || param.min < 0 || param.max < param.min) {
      reject("each parameter of {} needs a name and a range that starts at 0 or above", kernel.name);
    }
  }
}

const std::vector<Kernel>& built_in_kernels() {
  static const std::vector<Kernel> kernels = [] {
    std::vector<Kernel> all;
    for (const auto family : kFamilies) {
      for (const mla_kernel& descriptor : family()) all.emplace_back(descriptor, descriptor.source_hash);
    }
    return all;
  }();
  return kernels;
}

std::vector<Kernel> load_plugin(const std::filesystem::path& path) {
  constexpr size_t kLimitBytes = size_t{2} << 30;
  constexpr int kMostKernels = 256;
  const std::string hash = content_hash(read_file(path, kLimitBytes));
  std::vector<Kernel> kernels;
  try {
    if (path.extension() == ".ptx") {
      const mla_kernel descriptor = describe_ptx(read_text_file(path, kLimitBytes));
      check_descriptor(descriptor);
      return {{descriptor, hash}};
    }
    const SharedLibrary library{std::filesystem::absolute(path).string()};
    auto* const kernel_at = library.function<decltype(mla_plugin_kernel)>("mla_plugin_kernel");
    for (int index = 0; const mla_kernel* descriptor = kernel_at(index); ++index) {
      if (index == kMostKernels) reject("mla_plugin_kernel must return NULL past its last kernel");
      check_descriptor(*descriptor);
      if (find_kernel(kernels, descriptor->name) != nullptr) reject("it offers {} twice", descriptor->name);
      kernels.emplace_back(*descriptor, hash);
    }
    if (kernels.empty()) reject("it offers no kernel");
  } catch (const Error& error) {
    reject("{}: not a usable plugin: {}", path.string(), error.what());
  }
  return kernels;
}

const Kernel* find_kernel(const std::vector<Kernel>& kernels, std::string_view name) {
  const auto found = std::ranges::find(kernels, name, &Kernel::name);
  return found == kernels.end() ? nullptr : &*found;
}

}  // namespace mla
