// What `--backend` means.
#pragma once

#include <string>

#include "device/device.hpp"

namespace mla {

// AMD's kernels on the CPU. Its times mean nothing, so only commands that take none accept it.
inline constexpr std::string_view kEmulatorBackend = "hip-emu";
bool has_emulator();

// From a backend's name, "gpu" for the first kind of GPU that works, or "auto", which takes the CPU on a
// machine that has no GPU.
mla_backend choose_backend(const std::string& backend);

// The same, or kEmulatorBackend.
std::unique_ptr<Device> open_backend(const std::string& backend, int index);

}  // namespace mla
