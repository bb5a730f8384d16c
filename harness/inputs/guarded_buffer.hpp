#pragma once

#include <algorithm>
#include <array>

#include "device/device.hpp"

namespace mla {

// Memory that a kernel writes, between bytes that it must not.
class GuardedBuffer {
 public:
  GuardedBuffer() = default;
  GuardedBuffer(Device& device, size_t bytes)
      : device_(&device), memory_(device, bytes + 2 * kGuardBytes), bytes_(bytes) {
    reset(0xFF);
  }

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(memory_.data() + kGuardBytes);
  }
  size_t bytes() const { return bytes_; }

  // 0xFF is NaN in every floating-point type.
  void reset(uint8_t value) const {
    device_->fill(memory_.data(), kGuardValue, kGuardBytes);
    device_->fill(data(), value, bytes_);
    device_->fill(data() + bytes_, kGuardValue, kGuardBytes);
  }

  bool guards_intact() const {
    std::array<uint8_t, 2 * kGuardBytes> guards{};
    device_->copy(guards.data(), memory_.data(), kGuardBytes);
    device_->copy(guards.data() + kGuardBytes, data() + bytes_, kGuardBytes);
    return std::ranges::all_of(guards, [](uint8_t byte) { return byte == kGuardValue; });
  }

  template <typename T>
  std::vector<T> read() const {
    std::vector<T> values(bytes_ / sizeof(T));
    device_->copy(values.data(), data(), bytes_);
    return values;
  }

 private:
  static constexpr size_t kGuardBytes = 4096;
  static constexpr uint8_t kGuardValue = 0x5A;

  Device* device_ = nullptr;
  Buffer memory_;
  size_t bytes_ = 0;
};

}  // namespace mla
