#pragma once

#include "harness/worker/process.hpp"

namespace mla {

// Of a source and of the files of its own that it includes.
std::string source_hash(const std::filesystem::path& source);

struct Compiled {
  std::filesystem::path plugin;  // a shared library, or PTX
  std::string how;               // "compiled with nvcc", "cached" and the like
};

// `launch` gives the limits. Throws WorkerFailure with the compiler's words where the source is at fault.
Compiled compile_entry(const std::filesystem::path& source, const std::vector<std::string>& flags,
                       const DeviceDescription& device, const Launch& launch);

}  // namespace mla
