// What Linux says of this machine's memory, and of the share that this process may take.
#pragma once

#include <cstdint>
#include <filesystem>

namespace mla {

int64_t total_host_bytes();

// Free memory, within the limits of this process's control groups of either version. `root` holds proc/ and
// sys/.
int64_t available_host_bytes(const std::filesystem::path& root = "/");

}  // namespace mla
