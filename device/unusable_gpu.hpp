#pragma once

#include "base/error.hpp"

namespace mla {

// A GPU that is there and cannot be used. Unlike one that is absent, it is no reason to take the CPU.
class UnusableGpu : public Error {
 public:
  explicit UnusableGpu(const std::string& message) : Error(MLA_ERROR_DEVICE, message) {}
};

}  // namespace mla
