#pragma once

#include "workloads/shapes/field_options.hpp"

namespace mla {

// The grid for a model that has no shape file: ragged batches of 1 to 256 at lengths of 256 to 128k, within
// the model's context and within what a cache can hold. The options' batch, kv_len and q_len replace its own.
Suite model_suite(const std::string& name, const std::vector<Stack>& stacks,
                  const FieldOptions& options = {});

}  // namespace mla
