// Names that tell any two problems apart, and that say nothing of the kernel, so they match between builds.
#pragma once

#include "spec/problem.hpp"

namespace mla {

// geometry_text(), and the scale where it is not the default.
std::string workload_title(const Problem& problem);

// For people: "mla 16 heads 576/512 fp8 page 64, 32 x 8192".
std::string problem_title(const Problem& problem);

// For filters: "mla/heads:16/kv_format:fp8/batch:32/kv_len:8192/q_len:1", with what else is not the default.
std::string problem_path(const Problem& problem);

}  // namespace mla
