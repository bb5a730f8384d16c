// What every function of the C API does on the way in and out.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "base/error.hpp"
#include "device/hip/api.hpp"
#include "mla/dispatch.h"
#ifdef MLA_WITH_CUDA
#include "device/cuda_check.hpp"
#endif

namespace mla::api {

void remember_error(const char* message) noexcept;

template <typename Body>
mla_status guarded(Body&& body) noexcept {
  return catch_errors(body, remember_error);
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("{} is NULL", name);
  return *pointer;
}

// Reads a struct of another release. Fields that the caller lacks are 0, and those that we lack must be.
template <typename T>
T read_versioned(const T* given, const char* name, size_t first_release_bytes) {
  constexpr size_t kMostBytes = 4096;
  const size_t bytes = required(given, name).struct_size;
  if (bytes < first_release_bytes || bytes > kMostBytes)
    reject("{}->struct_size is {}; set it to the struct's sizeof", name, bytes);
  const size_t known = std::min(bytes, sizeof(T));
  const std::span unknown(reinterpret_cast<const uint8_t*>(given) + known, bytes - known);
  if (std::ranges::any_of(unknown, [](uint8_t byte) { return byte != 0; }))
    fail(MLA_ERROR_UNSUPPORTED, "{} sets a field from a later release; upgrade libmla", name);
  T read{};
  std::memcpy(&read, given, known);
  return read;
}

template <typename Body>
void on_device(int32_t backend, int32_t index, Body&& body) {
  if (backend == MLA_BACKEND_HIP) {
    const hip::CurrentCard card(index);
    return body();
  }
#ifdef MLA_WITH_CUDA
  if (backend == MLA_BACKEND_CUDA) {
    const CurrentGpu gpu(index);
    return body();
  }
#endif
  body();
}

}  // namespace mla::api
