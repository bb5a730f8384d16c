// A GPU MODE task.yml, read as workloads.
#pragma once

#include "workloads/shapes/workload.hpp"

namespace mla {

bool is_contest_task(const YamlValue& file);

// One item of `tests` or `benchmarks`, in every format that the contest offers. Its seed is not used.
Fields contest_workload(const YamlValue& item);

}  // namespace mla
