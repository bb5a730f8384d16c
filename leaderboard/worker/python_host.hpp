// The Python process that has loaded the harness, seen from inside it. python/entries/runner.py is its other
// half.
#pragma once

#include <array>
#include <string>

#include "device/device.hpp"

namespace mla {

// Calls the runner's method `verb`. A negative result is an mla_status, whose message is in `error`.
using PythonCallback = int64_t (*)(const char* verb, int64_t number, const char* text, char* error,
                                   size_t error_bytes);

class PythonHost {
 public:
  explicit PythonHost(PythonCallback callback) : callback_(callback) {}

  int64_t ask(const char* verb, int64_t number = 0, const std::string& text = {});
  void tell(const char* verb, int64_t number) noexcept;
  void* ask_address(const char* verb, int64_t number = 0);

 private:
  PythonCallback callback_;
  std::array<char, 2048> error_{};
};

// `device` with PyTorch's memory and graphs. Tensors that an entry keeps then stay valid, and it may allocate
// during a capture. The clock and the stream stay the harness's own.
std::unique_ptr<Device> host_device(PythonHost& host, std::unique_ptr<Device> device);

}  // namespace mla
