#pragma once

#include "workloads/models/family.hpp"

namespace mla {

// The layers that a family's code builds from these settings, in bf16 on pages of 64.
Stack read_layers(Settings settings, const Family& family);

}  // namespace mla
