#pragma once

#include <cstdlib>

#include "spec/names.hpp"

namespace mla::test {

// Whether a test fails when this backend does not open: then it is neither skipped nor given the emulator.
inline bool is_required(mla_backend backend) {
  const char* name = std::getenv("MLA_TEST_BACKEND");
  return backend == MLA_BACKEND_CPU || (name && *name && kBackends.parse(name) == backend);
}

}  // namespace mla::test
