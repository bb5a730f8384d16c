#pragma once

#include "workloads/shapes/suite.hpp"
#include "workloads/shapes/yaml.hpp"

namespace mla {

using Fields = std::map<std::string, YamlValue>;

// Renames synonyms, and refuses keys that are neither a workload's nor among `also_known`.
Fields workload_fields(const YamlValue& workload, const std::vector<std::string>& also_known);

// Its limit is far above any device, and far enough below 2^63 for all sums of sizes.
void check_cache_size(const Problem& problem);

struct Workload {
  std::vector<Problem> problems;
  std::vector<Stack> stacks;
};

// The product of a workload's fields, which may be at most `room` problems.
Workload expand_workload(const YamlValue& workload, const Fields& fields, size_t room);

// A suite of that one workload, without a name.
Suite suite_of_workload(const YamlValue& workload, const Fields& fields);

}  // namespace mla
