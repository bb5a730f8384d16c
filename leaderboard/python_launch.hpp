// How workers for outside code are started.
#pragma once

#include "harness/worker/process.hpp"

namespace mla {

// MLA_PYTHON, or else python3.
std::string default_python();

// With the default limits for outside code.
Launch watched(Launch launch);

// `kind` is one of those that python/entries/runner.py names.
Launch python_launch(const std::string& python, const char* kind);

}  // namespace mla
