// A workload's fields as command-line options, such as `--batch 4,32 --kv-len 1k-8k`.
#pragma once

#include "workloads/shapes/suite.hpp"

namespace mla {

// By field: the text after each use of its option. A field without any was not given.
using FieldOptions = std::map<std::string, std::vector<std::string>>;

// "--kv-len" for kv_len.
std::string option_for(std::string field);

// What a shape file with these fields expands to.
Suite suite_of_options(const FieldOptions& options);

// The values of a count or an enumeration, without repeats. Empty if it was not given.
std::vector<int32_t> option_values(const FieldOptions& options, const std::string& field);

// Keeps the problems whose fields are among the options' values, or within their ranges.
void narrow_suite(Suite& suite, const FieldOptions& options);

}  // namespace mla
