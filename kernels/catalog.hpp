#pragma once

#include <filesystem>

#include "kernels/kernel.hpp"

namespace mla {

// Within a family and a backend, the more specialised kernel comes first.
const std::vector<Kernel>& built_in_kernels();

// Rejects an outside kernel that is incomplete, of another ABI, or badly named.
void check_descriptor(const mla_kernel& kernel);

// Runs the plugin's code. A file that is no plugin of this ABI is bad input.
std::vector<Kernel> load_plugin(const std::filesystem::path& path);

const Kernel* find_kernel(const std::vector<Kernel>& kernels, std::string_view name);  // null if absent

inline bool is_built_in(std::string_view name) { return find_kernel(built_in_kernels(), name) != nullptr; }

}  // namespace mla
