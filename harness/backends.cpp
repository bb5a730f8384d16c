#include "harness/backends.hpp"

#include "device/hip/cards.hpp"
#include "device/unusable_gpu.hpp"
#include "harness/emulator/machine.hpp"
#include "spec/names.hpp"

namespace mla {
namespace {

#ifdef MLA_WITH_EMULATOR
constexpr auto* kEmulatorSymbols = hip::emulator::symbol;
#else
constexpr decltype(hip::emulator::symbol)* kEmulatorSymbols = nullptr;
#endif

std::unique_ptr<Device> open_emulator(int index) {
  if (!has_emulator())
    fail(MLA_ERROR_DEVICE, "this build has no hip-emu backend; it needs Boost.Context, and ROCm or clang 22");
  if (index != 0) fail(MLA_ERROR_DEVICE, "no hip-emu device {}; device 0 runs both targets", index);
  hip::install_emulator(kEmulatorSymbols);
  return hip::open_card(hip::kEmulatorIndex);
}

}  // namespace

bool has_emulator() { return static_cast<bool>(hip::Symbols(kEmulatorSymbols)); }

mla_backend choose_backend(const std::string& backend) {
  if (backend != "auto" && backend != "gpu") return kBackends.parse(backend);
  std::vector<std::string> reasons;
  bool unusable = false;
  for (const mla_backend gpu : {MLA_BACKEND_CUDA, MLA_BACKEND_HIP}) {
    try {
      if (!list_devices(gpu).empty()) return gpu;
    } catch (const UnusableGpu& error) {
      reasons = {error.what()};
      unusable = true;
    } catch (const Error& error) {
      if (!unusable) reasons.emplace_back(error.what());
    }
  }
  if (backend == "auto" && !unusable) return MLA_BACKEND_CPU;
  fail(MLA_ERROR_DEVICE, "no GPU can be used: {}; for the CPU, give --backend cpu", fmt::join(reasons, "; "));
}

std::unique_ptr<Device> open_backend(const std::string& backend, int index) {
  return backend == kEmulatorBackend ? open_emulator(index) : open_device(choose_backend(backend), index);
}

}  // namespace mla
