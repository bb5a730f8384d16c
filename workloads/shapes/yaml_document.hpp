// From a shape file's bytes to its YAML nodes, within limits that yaml-cpp does not have.
#pragma once

#include <yaml-cpp/yaml.h>

#include <filesystem>
#include <vector>

namespace mla {

std::vector<YAML::Node> load_yaml_documents(const std::filesystem::path& path);

}  // namespace mla
