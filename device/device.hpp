#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "mla/kernel.h"

namespace mla {

struct DeviceDescription {
  mla_device_info info{};
  std::string name;
  std::string driver;
  int64_t memory_bytes = 0;

  // Equal for devices on which one routing table holds. An H100 and an H200 differ; two drivers do not.
  std::string fingerprint() const;

  // Whether a table of this device serves the other. A CPU's does at any thread count.
  bool stands_for(DeviceDescription other) const;
};

// Zero where the device does not say.
struct Clocks {
  uint32_t core_mhz = 0;
  uint32_t memory_mhz = 0;
  uint64_t throttle_flags = 0;
};

using Work = std::function<void()>;

// A processor with its memory and one stream. Failures throw.
class Device {
 public:
  explicit Device(DeviceDescription description) : description_(std::move(description)) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  const DeviceDescription& description() const { return description_; }
  const mla_device_info& info() const { return description_.info; }

  virtual void* allocate(size_t bytes) = 0;  // aligned to 256
  virtual void release(void* memory) noexcept = 0;
  virtual size_t available_bytes() const = 0;

  // Between any two of host and device, after the stream's earlier work; done on return.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  virtual void fill(void* destination, uint8_t value, size_t bytes) = 0;

  virtual void* stream() const = 0;
  virtual void synchronize() = 0;

  // Records what `work` enqueues, and returns the function that replays it.
  virtual Work capture(const Work& work) = 0;
  // Waits for `work` and returns how long the device spent on it.
  virtual double time_us(const Work& work) = 0;

  virtual void unpin_cache() {}
  virtual Clocks clocks() const { return {}; }

 private:
  DeviceDescription description_;
};

// Throws MLA_ERROR_DEVICE with the reason where the backend has no device.
std::vector<DeviceDescription> list_devices(mla_backend backend);
DeviceDescription describe_device(mla_backend backend, int index);
std::unique_ptr<Device> open_device(mla_backend backend, int index);

// Device memory with an owner.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device& device, size_t bytes)
      : memory_(static_cast<std::byte*>(device.allocate(bytes)), Release{&device}), bytes_(bytes) {}

  template <typename T>
  Buffer(Device& device, const std::vector<T>& values) : Buffer(device, values.size() * sizeof(T)) {
    device.copy(data(), values.data(), bytes_);
  }

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(memory_.get());
  }
  size_t bytes() const { return bytes_; }

 private:
  struct Release {
    Device* device;
    void operator()(std::byte* memory) const { device->release(memory); }
  };
  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{nullptr}};
  size_t bytes_ = 0;
};

}  // namespace mla
