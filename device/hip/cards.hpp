// The AMD cards that we support, and the Device for them.
#pragma once

#include <array>

#include "device/device.hpp"

namespace mla::hip {

constexpr int runtime_version(int major, int minor) { return major * 10000000 + minor * 100000; }
inline constexpr int kOldestRuntime = runtime_version(6, 0);
std::string version_text(int version);

struct Target {
  int arch;  // mla_device_info.arch
  mla_kv_format fp8;
  int64_t lds_bytes;
  int oldest_runtime;
};

inline constexpr Target kGfx942{942, MLA_KV_FP8_FNUZ, 64 << 10, kOldestRuntime};
inline constexpr Target kGfx950{950, MLA_KV_FP8, 160 << 10, runtime_version(6, 5)};
inline constexpr std::array kTargets{kGfx950, kGfx942};

// Whether this build has code for a target. That depends on the compiler that it found.
bool is_built(const Target& target);

// The emulator runs every target that is built. For it, this is the first of them.
const Target& target_of(const mla_device_info& device);

// Cards of other kinds are left out, so an index need not be a position in the list.
std::vector<DeviceDescription> list_cards();
DeviceDescription describe_card(int index);

// Unlike open_device, it leaves the choice of the current card to the caller.
std::unique_ptr<Device> attach_to_card(int index);
std::unique_ptr<Device> open_card(int index);

}  // namespace mla::hip
