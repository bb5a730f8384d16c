#pragma once

#include <cstddef>

#include "base/portable.hpp"

namespace mla {

// Lays arrays out in one part of a workspace. With a null base it only adds up their sizes, so that one
// function serves both `workspace_size` and `run`.
class Arena {
 public:
  static constexpr size_t kAlignment = 256;

  explicit Arena(void* base) : base_(static_cast<std::byte*>(base)) {}

  template <typename T>
  T* take(size_t count) {
    const size_t offset = used_bytes_;
    used_bytes_ += round_up(count * sizeof(T), kAlignment);
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + offset);
  }

  size_t used_bytes() const { return used_bytes_; }

 private:
  std::byte* base_;
  size_t used_bytes_ = 0;
};

}  // namespace mla
