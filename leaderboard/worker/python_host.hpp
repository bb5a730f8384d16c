// The Python process that has loaded the harness, seen from inside it. python/entries/runner.py is its other
// half.
#pragma once

#include <array>
#include <bit>
#include <string>

#include "dispatch/json.hpp"

namespace mla {

// Calls the runner's method `verb`. A negative result is an mla_status, whose message is in `error`.
using PythonCallback = int64_t (*)(const char* verb, int64_t number, const char* text, char* error,
                                   size_t error_bytes);

inline int64_t address(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

class PythonHost {
 public:
  explicit PythonHost(PythonCallback callback) : callback_(callback) {}

  int64_t ask(const char* verb, int64_t number = 0, const std::string& text = {}) {
    const int64_t result = callback_(verb, number, text.c_str(), error_.data(), error_.size());
    if (result < 0) throw Error(static_cast<mla_status>(-result), error_.data());
    return result;
  }
  void tell(const char* verb, int64_t number) noexcept {
    callback_(verb, number, "", error_.data(), error_.size());
  }
  void* ask_address(const char* verb, int64_t number = 0) { return std::bit_cast<void*>(ask(verb, number)); }

 private:
  PythonCallback callback_;
  std::array<char, 8192> error_{};
};

// `device` with PyTorch's memory and graphs. Tensors that an entry keeps then stay valid, and it may allocate
// during a capture. The clock and the stream stay the harness's own.
class HostedDevice final : public Device {
 public:
  HostedDevice(PythonHost& host, std::unique_ptr<Device> device)
      : Device(device->description()), host_(host), device_(std::move(device)) {}

  void* allocate(size_t bytes) override { return host_.ask_address("allocate", static_cast<int64_t>(bytes)); }
  void release(void* memory) noexcept override { host_.tell("release", std::bit_cast<int64_t>(memory)); }

  Work capture(const Work& work) override {
    host_.ask("begin_capture");
    try {
      work();
    } catch (const Error&) {
      host_.ask("abandon_capture");  // If that fails too, its error has the worker replaced.
      throw;
    }
    host_.ask("end_capture");
    return [this] { host_.ask("replay"); };
  }

  size_t available_bytes() const override { return device_->available_bytes(); }
  void copy(void* destination, const void* source, size_t bytes) override {
    device_->copy(destination, source, bytes);
  }
  void fill(void* destination, uint8_t value, size_t bytes) override {
    device_->fill(destination, value, bytes);
  }
  void* stream() const override { return device_->stream(); }
  void synchronize() override { device_->synchronize(); }
  double time_us(const Work& work) override { return device_->time_us(work); }
  void unpin_cache() override { device_->unpin_cache(); }
  Clocks clocks() const override { return device_->clocks(); }

 private:
  PythonHost& host_;
  std::unique_ptr<Device> device_;
};

// Answers a request `open` on both sides.
inline std::unique_ptr<Device> open_hosted_device(PythonHost& host, Json request) {
  const mla_backend backend = kBackends.parse(request.at("backend").get<std::string>());
  auto device = std::make_unique<HostedDevice>(host, open_device(backend, request.at("index")));
  request["stream"] = address(device->stream());
  host.ask("open", 0, json_text(request));
  return device;
}

}  // namespace mla
