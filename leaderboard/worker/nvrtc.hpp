#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mla {

// The CUDA toolkits that may be here, likeliest first.
std::vector<std::filesystem::path> cuda_homes();

// Returns PTX. Throws MLA_ERROR_UNSUPPORTED where there is no NVRTC, and otherwise the compiler's words.
std::string compile_with_nvrtc(const std::filesystem::path& source, const std::vector<std::string>& options);

}  // namespace mla
