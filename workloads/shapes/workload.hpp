#pragma once

#include "workloads/shapes/suite.hpp"
#include "workloads/shapes/yaml.hpp"

namespace mla {

using Fields = std::map<std::string, YamlValue>;

// Renames synonyms, and refuses keys that are neither a workload's nor among `also_known`.
Fields workload_fields(const YamlValue& workload, const std::vector<std::string>& also_known);

struct Workload {
  std::vector<Problem> problems;
  std::vector<Stack> stacks;
};

// The product of a workload's fields, which may be at most `room` problems.
Workload expand_workload(const YamlValue& workload, const Fields& fields, size_t room);

}  // namespace mla
